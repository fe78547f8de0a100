//! What a compiled module can be asked, whatever its ABI.

use std::sync::Arc;

use quarterdeck_formats::admission::AdmissionRequest;

use crate::wit::plugin::Description;
use crate::wit::{
    self, admission, gang_scheduling, pool_sizing, preemption, scale_down, scheduling, topology,
};
use crate::{Call, Failure, Interface};

/// A guest's answer to an admission request, not yet checked. The default allows the request.
#[derive(Default)]
pub struct Decision {
    /// One reason for each violation.
    pub denials: Vec<String>,
    /// A JSON Patch.
    pub patch: Option<String>,
    /// For the client.
    pub warnings: Vec<String>,
}

/// One kind of guest. The WIT documents each method under the same name.
///
/// A method blocks, must hold the guest to the [`Call`]'s limits, and must let nothing of one call
/// reach the next. Its answer is unchecked, so the host goes through [`Question`](crate::Question).
#[allow(missing_docs, reason = "documented in the WIT")]
pub trait Evaluator: Send + Sync {
    /// The decisions that the module makes. The methods of the other decisions fail.
    fn interfaces(&self) -> Vec<Interface>;

    /// The names of all that the module imports, and of all that it exports.
    fn imports_and_exports(&self) -> (Vec<String>, Vec<String>);

    /// The name of the Gatekeeper Constraint that this evaluator stands for.
    fn constraint(&self) -> Option<&str> {
        None
    }

    /// Whether a subscription with no rules means that the guest wants no request, and not that
    /// the operator has to supply the rules.
    fn chooses_its_rules(&self) -> bool {
        true
    }

    fn describe(&self, call: &mut Call) -> Result<Description, Failure>;

    fn validate_settings(&self, call: &mut Call) -> Result<Result<(), String>, Failure>;

    fn subscribe(&self, _: &mut Call) -> Result<admission::Subscription, Failure> {
        Err(Failure::not_exported())
    }

    fn review(&self, _: &mut Call, _: &Arc<AdmissionRequest>) -> Result<Decision, Failure> {
        Err(Failure::not_exported())
    }

    fn place(&self, _: &mut Call, _: &wit::Pod, _: u32) -> Result<scheduling::Placement, Failure> {
        Err(Failure::not_exported())
    }

    fn confine(
        &self,
        _: &mut Call,
        _: &gang_scheduling::Members,
        _: u32,
    ) -> Result<gang_scheduling::Scope, Failure> {
        Err(Failure::not_exported())
    }

    fn next(&self, _: &mut Call, _: &[wit::Pod]) -> Result<u32, Failure> {
        Err(Failure::not_exported())
    }

    fn rank(&self, _: &mut Call, _: &preemption::Contest) -> Result<preemption::Ranking, Failure> {
        Err(Failure::not_exported())
    }

    fn align(
        &self,
        _: &mut Call,
        _: &topology::Machine,
        _: &[topology::Demand],
    ) -> Result<Option<topology::Alignment>, Failure> {
        Err(Failure::not_exported())
    }

    fn choose(&self, _: &mut Call, _: &scale_down::Request) -> Result<scale_down::Choice, Failure> {
        Err(Failure::not_exported())
    }

    fn size(&self, _: &mut Call, _: &pool_sizing::Pool) -> Result<pool_sizing::Plan, Failure> {
        Err(Failure::not_exported())
    }

    fn pace(
        &self,
        _: &mut Call,
        _: &wit::drain::Removal,
    ) -> Result<Option<wit::drain::Schedule>, Failure> {
        Err(Failure::not_exported())
    }

    fn prefer(
        &self,
        _: &mut Call,
        _: &wit::pool_choice::Tender,
    ) -> Result<Option<Vec<u32>>, Failure> {
        Err(Failure::not_exported())
    }

    fn vacate(&self, _: &mut Call, _: &wit::consolidation::Occupancy) -> Result<Vec<u32>, Failure> {
        Err(Failure::not_exported())
    }
}
