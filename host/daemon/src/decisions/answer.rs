//! Each decision's answer, as metrics, logs and test cases show it.

use quarterdeck_runtime::wit::pool_sizing::Plan;
use quarterdeck_runtime::wit::scale_down::Choice;
use quarterdeck_runtime::wit::scheduling::Placement;
use quarterdeck_runtime::wit::topology::Alignment;
use quarterdeck_runtime::{Failure, Review, Verdict};
use serde_json::{Value, json};

pub trait Answer: Clone + Send + 'static {
    /// One of a few fixed words.
    fn outcome(&self) -> &'static str;

    /// The rest of it, as a JSON object.
    fn details(&self) -> Value;

    fn write(&self) -> Value {
        let mut written = self.details();
        written["outcome"] = self.outcome().into();
        written
    }
}

impl<T: Answer> Answer for Result<T, Failure> {
    fn outcome(&self) -> &'static str {
        self.as_ref().map_or("fail", T::outcome)
    }

    fn details(&self) -> Value {
        match self {
            Ok(answer) => answer.details(),
            Err(failure) => json!({"cause": failure.cause(), "reason": failure.to_string()}),
        }
    }
}

impl Answer for Review {
    fn outcome(&self) -> &'static str {
        match self.verdict {
            Verdict::Allow => "allow",
            Verdict::Patch { .. } => "patch",
            Verdict::Deny(_) => "deny",
        }
    }

    fn details(&self) -> Value {
        match &self.verdict {
            Verdict::Allow => json!({"warnings": self.warnings}),
            Verdict::Patch { patch, .. } => json!({"patch": patch, "warnings": self.warnings}),
            Verdict::Deny(reason) => json!({"reason": reason, "warnings": self.warnings}),
        }
    }
}

impl Answer for Placement {
    fn outcome(&self) -> &'static str {
        if self.rejections.iter().all(|it| it.nodes.is_empty()) { "pass" } else { "reject" }
    }

    fn details(&self) -> Value {
        let rejections = self.rejections.iter().filter(|it| !it.nodes.is_empty());
        let rejections = rejections.map(|it| json!({"reason": it.reason, "nodes": it.nodes}));
        json!({
            "rejections": rejections.collect::<Value>(),
            "scores": self.scores,
            "retryAfter": self.retry_after,
        })
    }
}

impl Answer for Option<Alignment> {
    fn outcome(&self) -> &'static str {
        self.as_ref().map_or("abstain", |it| if it.refusal.is_some() { "refuse" } else { "align" })
    }

    fn details(&self) -> Value {
        let Some(Alignment { nodes, preferred, refusal, proven_best }) = self else {
            return json!({});
        };
        json!({"nodes": nodes, "preferred": preferred, "reason": refusal, "provenBest": proven_best})
    }
}

impl Answer for Choice {
    fn outcome(&self) -> &'static str {
        match self {
            Self::Abstain => "abstain",
            Self::Remove(_) => "remove",
            Self::Hold(_) => "hold",
        }
    }

    fn details(&self) -> Value {
        match self {
            Self::Abstain => json!({}),
            Self::Remove(it) => json!({"positions": it.positions, "reason": it.reason}),
            Self::Hold(it) => json!({"until": it.until, "reason": it.reason}),
        }
    }
}

impl Answer for Plan {
    fn outcome(&self) -> &'static str {
        match (self.add, self.remove) {
            (0, 0) => "keep",
            (0, _) => "remove",
            _ => "add",
        }
    }

    fn details(&self) -> Value {
        let Self { add, remove, reason, ask_again } = self;
        json!({"add": add, "remove": remove, "reason": reason, "askAgain": ask_again})
    }
}
