//! The least that a guest can do with a pod, as a baseline for the cost of a decision.

#![cfg(target_arch = "wasm32")]
#![allow(missing_docs, unsafe_code, reason = "generated code")]

wit_bindgen::generate!({
    inline: "package quarterdeck:baseline; world parse-only {
        export parse: func(json: string) -> bool;
        export scan: func(json: string) -> bool;
    }",
});

struct Baseline;

impl Guest for Baseline {
    fn parse(json: String) -> bool {
        serde_json::from_str::<serde_json::Value>(&json).is_ok_and(|pod| pod.is_object())
    }

    fn scan(json: String) -> bool {
        serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok()
    }
}

export!(Baseline);
