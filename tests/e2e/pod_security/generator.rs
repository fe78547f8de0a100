//! Random pods that the API server finds valid, on both sides of every check.
//!
//! An unset field is written as `null`, as charts often leave it.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

/// The pod for a seed. It is the same on every run.
pub fn pod(seed: u64) -> Value {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    // Mostly low, because a pod with a single fault tests more than one with many.
    let risk = *[0.0, 0.02, 0.02, 0.05, 0.1, 0.3].choose(&mut rng).unwrap();
    let os = *[None, None, None, Some("linux"), Some("windows")].choose(&mut rng).unwrap();
    let mut generator = Generator { rng, risk, os, last_port: 8000 };
    let spec = generator.spec();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("pod-{seed}"), "annotations": generator.annotations(&spec)},
        "spec": spec,
    })
}

struct Generator {
    rng: ChaCha8Rng,
    /// The chance that a field takes a value which some check objects to.
    risk: f64,
    os: Option<&'static str>,
    last_port: u16,
}

impl Generator {
    fn any(&mut self, choices: Value) -> Value {
        choices.as_array().unwrap().choose(&mut self.rng).unwrap().clone()
    }

    fn takes_risk(&mut self) -> bool {
        self.rng.random_bool(self.risk)
    }

    fn pick(&mut self, safe: Value, risky: Value) -> Value {
        let choices = if self.takes_risk() { risky } else { safe };
        self.any(choices)
    }

    fn forbidden_flag(&mut self) -> Value {
        self.pick(json!([null, false]), json!([true]))
    }

    fn is_linux(&self) -> bool {
        self.os != Some("windows")
    }

    fn spec(&mut self) -> Value {
        let mut spec = json!({
            "os": self.os.map(|name| json!({"name": name})),
            "hostNetwork": self.forbidden_flag(),
            "securityContext": self.shared_context(&Value::Null),
            "volumes": (0..self.rng.random_range(0..4)).map(|i| self.volume(i)).collect::<Value>(),
        });
        // Host processes need the host's network, and cannot share a pod with other containers.
        let host_process = self.os != Some("linux") && self.takes_risk();
        if host_process {
            spec["hostNetwork"] = json!(true);
        }
        if self.is_linux() {
            self.add_linux_pod_fields(&mut spec);
        }
        let windows_options = json!({"hostProcess": host_process});
        let sets_windows_options = host_process || self.os == Some("windows");
        let on_the_pod = self.rng.random();
        if sets_windows_options && on_the_pod {
            spec["securityContext"]["windowsOptions"] = windows_options.clone();
        }
        for (list, prefix, count) in [("initContainers", "init", 0..2), ("containers", "app", 1..3)]
        {
            let containers = (0..self.rng.random_range(count)).map(|index| {
                let mut container = self.container(format!("{prefix}-{index}"), &spec);
                if sets_windows_options && !on_the_pod {
                    container["securityContext"]["windowsOptions"] = windows_options.clone();
                }
                if list == "initContainers" {
                    // Only a sidecar may have probes and hooks.
                    container["restartPolicy"] = json!("Always");
                }
                container
            });
            spec[list] = containers.collect();
        }
        spec
    }

    fn add_linux_pod_fields(&mut self, spec: &mut Value) {
        spec["hostPID"] = self.forbidden_flag();
        spec["hostIPC"] = self.forbidden_flag();
        if ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true) {
            return;
        }
        spec["hostUsers"] = self.any(json!([null, true, false]));
        // Not shared with the plugin, so that a name missing from its list shows up.
        let name = self.pick(
            json!([
                "kernel.shm_rmid_forced",
                "net.ipv4.ip_local_port_range",
                "net.ipv4.ip_local_reserved_ports",
                "net.ipv4.ip_unprivileged_port_start",
                "net.ipv4.ping_group_range",
                "net.ipv4.tcp_fin_timeout",
                "net.ipv4.tcp_keepalive_intvl",
                "net.ipv4.tcp_keepalive_probes",
                "net.ipv4.tcp_keepalive_time",
                "net.ipv4.tcp_rmem",
                "net.ipv4.tcp_syncookies",
                "net.ipv4.tcp_wmem",
            ]),
            json!(["kernel.msgmax", "net.core.somaxconn", "net/ipv4/tcp_syncookies"]),
        );
        spec["securityContext"]["sysctls"] =
            self.any(json!([null, [{"name": name, "value": "1"}]]));
    }

    /// The fields that pods and containers share. `inherited` is the pod's, for a container.
    fn shared_context(&mut self, inherited: &Value) -> Value {
        let with_unset = |mut choices: Value, field| {
            if inherited.is_null() || !inherited[field].is_null() {
                choices.as_array_mut().unwrap().push(Value::Null);
            }
            choices
        };
        let non_root = self.pick(with_unset(json!([true]), "runAsNonRoot"), json!([null, false]));
        if !self.is_linux() {
            return json!({"runAsNonRoot": non_root});
        }
        let default = json!({"type": "RuntimeDefault"});
        let local = json!({"type": "Localhost", "localhostProfile": "strict"});
        let unconfined = json!({"type": "Unconfined"});
        json!({
            "runAsNonRoot": non_root,
            "runAsUser": self.pick(json!([null, 1, 65534]), json!([0])),
            "runAsGroup": self.any(json!([null, 0])),
            "seccompProfile": self.pick(
                with_unset(json!([default, local]), "seccompProfile"),
                json!([null, unconfined]),
            ),
            "appArmorProfile": self.pick(json!([null, null, null, default, local]), json!([unconfined])),
            "seLinuxOptions": self.pick(
                json!([
                    null, {"level": "s0:c1,c2"}, {"type": "container_t"}, {"type": "container_init_t"},
                    {"type": "container_kvm_t"}, {"type": "container_engine_t", "user": ""},
                ]),
                json!([{"type": "spc_t"}, {"user": "system_u"}, {"role": "system_r"}]),
            ),
        })
    }

    fn container(&mut self, name: String, spec: &Value) -> Value {
        let mut context = self.shared_context(&spec["securityContext"]);
        if self.is_linux() {
            self.add_linux_container_fields(&mut context, spec);
        }
        self.last_port += 1;
        let host_port = self.pick(json!([null, 0]), json!([self.last_port]));
        let mut container = json!({
            "name": name,
            "image": "app:1",
            "ports": self.any(json!([null, [{"containerPort": self.last_port, "hostPort": host_port}]])),
            "securityContext": self.pick(json!([context]), json!([context, context, null])),
        });

        let host = self.pick(json!([null, ""]), json!(["localhost", "127.0.0.1"]));
        let endpoint = json!({"host": host, "port": self.last_port});
        let handler = self.any(json!([{"httpGet": endpoint}, {"tcpSocket": endpoint}]));
        match self.rng.random_range(0..5) {
            0 => container["livenessProbe"] = handler,
            1 => container["readinessProbe"] = handler,
            2 => container["startupProbe"] = handler,
            3 => container["lifecycle"]["postStart"] = handler,
            _ => container["lifecycle"]["preStop"] = handler,
        }
        container
    }

    fn add_linux_container_fields(&mut self, context: &mut Value, spec: &Value) {
        context["privileged"] = self.forbidden_flag();
        if context["privileged"] != true {
            context["allowPrivilegeEscalation"] = self.pick(json!([false]), json!([null, true]));
        }
        if spec["hostUsers"] == false {
            context["procMount"] = self.pick(json!([null, "Default"]), json!(["Unmasked"]));
        }
        let mut added = vec![json!("NET_BIND_SERVICE")];
        if self.rng.random_bool(0.2) {
            added.push(self.any(json!([
                "AUDIT_WRITE",
                "CHOWN",
                "DAC_OVERRIDE",
                "FOWNER",
                "FSETID",
                "KILL",
                "MKNOD",
                "SETFCAP",
                "SETGID",
                "SETPCAP",
                "SETUID",
                "SYS_CHROOT",
            ])));
        }
        context["capabilities"] = json!({
            "add": self.pick(
                json!([null, added]),
                json!([["SYS_ADMIN"], ["CHOWN", "NET_RAW"], ["CAP_CHOWN"], ["chown"], ["ALL"]]),
            ),
            "drop": self.pick(json!([["ALL"], ["KILL", "ALL"]]), json!([null, ["all"], ["NET_RAW"]])),
        });
    }

    fn volume(&mut self, index: u8) -> Value {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let host_path = json!({"hostPath": {"path": "/var/log"}});
        let mut volume = self.pick(
            json!([
                {"hostPath": null},
                {"configMap": {"name": "settings"}},
                {"csi": {"driver": "disk.example.com"}},
                {"downwardAPI": {}},
                {"emptyDir": {}},
                {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}},
                {"persistentVolumeClaim": {"claimName": "data"}},
                {"projected": {"sources": []}},
                {"secret": {"secretName": "key"}},
            ]),
            json!([
                host_path,
                host_path,
                {"flexVolume": {"driver": "example.com/disk"}},
                {"gitRepo": {"repository": "app"}},
                {"nfs": {"server": "localhost", "path": "/"}},
            ]),
        );
        volume["name"] = json!(format!("volume-{index}"));
        volume
    }

    fn annotations(&mut self, spec: &Value) -> Map<String, Value> {
        let mut annotations = Map::new();
        annotations.insert("example.com/note".into(), json!("\"unconfined\"\n"));
        // An annotation may not contradict a field.
        let first = &spec["containers"][0];
        let lacks = |field| [spec, first].iter().all(|it| it["securityContext"][field].is_null());
        if self.is_linux() && lacks("appArmorProfile") {
            annotations.insert(
                "container.apparmor.security.beta.kubernetes.io/app-0".into(),
                self.pick(
                    json!(["", "runtime/default", "localhost/strict"]),
                    json!(["unconfined"]),
                ),
            );
        }
        if self.is_linux() && lacks("seccompProfile") {
            // The standards no longer read this one.
            annotations
                .insert("seccomp.security.alpha.kubernetes.io/pod".into(), json!("unconfined"));
        }
        annotations
    }
}
