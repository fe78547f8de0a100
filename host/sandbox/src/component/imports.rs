//! The functions of `quarterdeck:policy` that guests import.

use std::time::Duration;

use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Result, ensure, format_err};

use super::guest::Guest;
use super::names;
use crate::wit::generated::Everything;
use crate::wit::generated::quarterdeck::policy::{
    candidates, capacity, cluster, gang, host, simulation, types, usage, workload,
};
use crate::wit::{Kind, Label, Pod};
use crate::{Candidates, Reservation};

pub(super) fn define(linker: &mut Linker<Guest>) -> Result<()> {
    Everything::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}

impl types::Host for Guest {}

impl host::Host for Guest {
    fn settings(&mut self) -> Result<String> {
        Ok(self.configuration.settings.clone())
    }

    fn now(&mut self) -> Result<u64> {
        Ok(self.context.now)
    }

    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        self.output.line(level, &message);
        Ok(())
    }
}

impl Guest {
    fn candidates(&self) -> Result<&dyn Candidates> {
        let candidates = self.context.facts.candidates();
        candidates.ok_or_else(|| format_err!("there are no candidates outside a scheduling call"))
    }

    fn candidates_with(&self, node: u32) -> Result<&dyn Candidates> {
        let candidates = self.candidates()?;
        ensure!(node < candidates.count(), "there is no node {node} among {}", candidates.count());
        Ok(candidates)
    }

    /// A column of zeros, unless something could have the names that were asked for.
    fn column<T: Clone + Default>(
        &self,
        is_possible: bool,
        read: impl FnOnce(&dyn Candidates) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let nodes = self.candidates()?;
        Ok(if is_possible { read(nodes) } else { vec![T::default(); nodes.count() as usize] })
    }

    fn look_up<T>(
        &self,
        is_possible: bool,
        read: impl FnOnce(&dyn Candidates) -> Option<T>,
    ) -> Result<Option<T>> {
        Ok(Some(self.candidates()?).filter(|_| is_possible).and_then(read))
    }
}

impl cluster::Host for Guest {
    fn get_object(
        &mut self,
        kind: Kind,
        namespace: Option<String>,
        name: String,
    ) -> Result<Result<Option<String>, String>> {
        let namespace = namespace.as_deref();
        let grant = self.grant(&kind, namespace);
        if !names::is_namespace(namespace) || !names::is_object(&kind, &name) {
            return Ok(grant.map(|_| None));
        }
        let object = grant.and_then(|grant| self.context.facts.object(grant, namespace, &name));
        Ok(object.map(|object| object.as_deref().map(String::from)))
    }

    fn list_objects(
        &mut self,
        kind: Kind,
        namespace: Option<String>,
    ) -> Result<Result<Vec<String>, String>> {
        let namespace = namespace.as_deref();
        let grant = self.grant(&kind, namespace);
        if !names::is_namespace(namespace) {
            return Ok(grant.map(|_| Vec::new()));
        }
        let objects = grant.and_then(|grant| self.context.facts.objects(grant, namespace));
        self.could_hold(objects.as_deref().unwrap_or_default())?;
        Ok(objects.map(|objects| objects.iter().map(|json| json.to_string()).collect()))
    }

    fn reserve(&mut self, key: String, expiry: u64) -> Result<()> {
        ensure!(key.len() <= 1024, "a key has at most 1 KiB");
        ensure!((1000..=3_600_000).contains(&expiry), "a key's expiry is from 1 s to 1 h");
        ensure!(self.abi.reservations.len() < 64, "one call reserves at most 64 keys");
        self.abi.reservations.push(Reservation { key, expiry: Duration::from_millis(expiry) });
        Ok(())
    }
}

impl candidates::Host for Guest {
    fn allocatable(&mut self, resource: String) -> Result<Vec<i64>> {
        self.column(names::is_key(&resource), |it| it.allocatable(&resource))
    }

    fn free(&mut self, resource: String) -> Result<Vec<i64>> {
        self.column(names::is_key(&resource), |it| it.free(&resource))
    }

    fn label_column(&mut self, key: String) -> Result<Vec<u32>> {
        self.column(names::is_key(&key), |it| it.label_column(&key))
    }

    fn pod_count(&mut self, namespace: Option<String>, mut labels: Vec<Label>) -> Result<Vec<u32>> {
        let namespace = namespace.as_deref();
        let is_possible = names::is_namespace(namespace)
            && labels.iter().all(|it| names::is_label(&it.key, &it.value));
        if is_possible {
            names::limit_selector(&mut labels)?;
        }
        self.column(is_possible, |it| it.pod_count(namespace, &labels))
    }

    fn label_value(&mut self, key: String, id: u32) -> Result<Option<String>> {
        self.look_up(names::is_key(&key), |it| it.label_value(&key, id))
    }

    fn label_id(&mut self, key: String, value: String) -> Result<Option<u32>> {
        self.look_up(names::is_label(&key, &value), |it| it.label_id(&key, &value))
    }

    fn find_node(&mut self, name: String) -> Result<Option<u32>> {
        self.look_up(names::is_node(&name), |it| it.find_node(&name))
    }

    fn node_name(&mut self, node: u32) -> Result<String> {
        Ok(self.candidates_with(node)?.node_name(node))
    }

    fn node_pods(&mut self, node: u32) -> Result<Vec<Pod>> {
        Ok(self.candidates_with(node)?.node_pods(node))
    }

    fn pod_object(&mut self) -> Result<String> {
        Ok(self.candidates()?.pod_object())
    }

    fn affinity_count(&mut self, term: String) -> Result<Vec<u32>> {
        names::limit_rule(&term)?;
        self.candidates()?.affinity_count(&term).map_err(|it| format_err!("affinity-count: {it}"))
    }

    fn spread_count(&mut self, constraint: String) -> Result<Vec<u32>> {
        names::limit_rule(&constraint)?;
        self.candidates()?.spread_count(&constraint).map_err(|it| format_err!("spread-count: {it}"))
    }

    fn untolerated_taints(&mut self) -> Result<Vec<u32>> {
        Ok(self.candidates()?.untolerated_taints())
    }

    fn label_count(&mut self, key: String) -> Result<u32> {
        Ok(self.look_up(names::is_key(&key), |it| Some(it.label_count(&key)))?.unwrap_or(0))
    }

    fn allow_reuse(&mut self, from_counts: Vec<u16>) -> Result<()> {
        let (nodes, parts) = (self.candidates()?, from_counts.len());
        let count = nodes.count() as usize;
        ensure!(parts == 0 || parts == count, "allow-reuse: {parts} scores for {count} nodes");
        nodes.allow_reuse(from_counts);
        Ok(())
    }
}

impl gang::Host for Guest {
    fn own_gang(&mut self) -> Result<Option<gang::Progress>> {
        Ok(self.candidates()?.own_gang())
    }

    fn member_count(&mut self, key: String) -> Result<Vec<u32>> {
        self.column(names::is_key(&key), |it| it.member_count(&key))
    }
}

impl usage::Host for Guest {
    fn of_namespace(&mut self, namespace: String) -> Result<usage::Totals> {
        let is_possible = names::is_namespace(Some(&namespace));
        Ok(if is_possible {
            self.context.facts.usage(Some(&namespace), None)
        } else {
            usage::Totals::default()
        })
    }

    fn of_label(&mut self, namespace: Option<String>, label: Label) -> Result<usage::Totals> {
        let namespace = namespace.as_deref();
        let is_possible =
            names::is_namespace(namespace) && names::is_label(&label.key, &label.value);
        Ok(if is_possible {
            self.context.facts.usage(namespace, Some(&label))
        } else {
            usage::Totals::default()
        })
    }
}

impl capacity::Host for Guest {
    fn virtual_nodes(&mut self) -> Result<Vec<u32>> {
        Ok(self.candidates()?.virtual_nodes())
    }

    fn remote_report(&mut self, node: u32) -> Result<Result<capacity::Report, String>> {
        Ok(self.candidates_with(node)?.remote_report(node))
    }

    fn in_flight(&mut self, node: u32) -> Result<Vec<Pod>> {
        Ok(self.candidates_with(node)?.in_flight(node))
    }

    fn waiting_pods(&mut self, node: u32, earliest: u64, latest: u64) -> Result<Vec<Pod>> {
        self.waiting_pods_tolerating(node, earliest, latest, Vec::new())
    }

    fn waiting_pods_tolerating(
        &mut self,
        node: u32,
        earliest: u64,
        latest: u64,
        mut taints: Vec<capacity::Taint>,
    ) -> Result<Vec<Pod>> {
        names::limit_taints(&mut taints)?;
        Ok(self.candidates_with(node)?.waiting_pods(node, earliest..=latest, &taints))
    }
}

impl workload::Host for Guest {
    fn replicas(&mut self) -> Result<Vec<workload::Replica>> {
        Ok(self.context.facts.replicas())
    }

    fn spreads(&mut self) -> Result<Vec<workload::Spread>> {
        Ok(self.context.facts.spreads())
    }
}

impl simulation::Host for Guest {
    fn pool_shortfall(&mut self) -> Result<Option<simulation::Shortfall>> {
        Ok(self.context.facts.pool_shortfall())
    }
}
