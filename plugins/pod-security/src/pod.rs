//! The parts of a pod that the standards speak of. Everything else is skipped unread.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::lenient::{Lenient, List, Str, Text};

/// A pod, or a pod template.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Pod<'a> {
    pub metadata: Lenient<Metadata<'a>>,
    pub spec: Lenient<Spec<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Metadata<'a> {
    #[serde(rename = "annotations")]
    pub app_armor: Lenient<AppArmorAnnotations<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub struct Spec<'a> {
    pub host_network: Lenient<bool>,
    #[serde(rename = "hostPID")]
    pub host_pid: Lenient<bool>,
    #[serde(rename = "hostIPC")]
    pub host_ipc: Lenient<bool>,
    pub security_context: Lenient<SecurityContext<'a>>,
    pub volumes: List<Volume<'a>>,
    os: Lenient<Named<'a>>,
    init_containers: List<Container<'a>>,
    containers: List<Container<'a>>,
    ephemeral_containers: List<Container<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub struct Container<'a> {
    pub name: Text<'a>,
    pub ports: List<Port>,
    pub security_context: Lenient<SecurityContext<'a>>,
    image: Text<'a>,
    liveness_probe: Lenient<Handler<'a>>,
    readiness_probe: Lenient<Handler<'a>>,
    startup_probe: Lenient<Handler<'a>>,
    lifecycle: Lenient<Lifecycle<'a>>,
}

/// That of a pod or of a container. A check reads a field only where Kubernetes defines it.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub struct SecurityContext<'a> {
    pub allow_privilege_escalation: Option<bool>,
    pub app_armor_profile: Option<Profile<'a>>,
    pub capabilities: Lenient<Capabilities<'a>>,
    pub privileged: Lenient<bool>,
    pub proc_mount: Option<Str<'a>>,
    pub run_as_non_root: Option<bool>,
    pub run_as_user: Option<i64>,
    pub se_linux_options: Lenient<SeLinuxOptions<'a>>,
    pub seccomp_profile: Option<Profile<'a>>,
    pub sysctls: List<Named<'a>>,
    pub windows_options: Lenient<WindowsOptions>,
}

/// An AppArmor or seccomp profile.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Profile<'a> {
    pub r#type: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Capabilities<'a> {
    pub add: List<Str<'a>>,
    pub drop: List<Str<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct SeLinuxOptions<'a> {
    pub r#type: Text<'a>,
    pub user: Text<'a>,
    pub role: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WindowsOptions {
    pub host_process: Lenient<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub container_port: Lenient<i64>,
    pub host_port: Lenient<i64>,
}

/// A sysctl or an operating system.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Named<'a> {
    pub name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Lifecycle<'a> {
    post_start: Lenient<Handler<'a>>,
    pre_stop: Lenient<Handler<'a>>,
}

/// A probe or a lifecycle hook.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Handler<'a> {
    http_get: Lenient<Endpoint<'a>>,
    tcp_socket: Lenient<Endpoint<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Endpoint<'a> {
    host: Text<'a>,
}

impl<'a> Pod<'a> {
    /// Containers of every sort: init, regular and ephemeral.
    pub fn containers(&self) -> impl Iterator<Item = &Container<'a>> {
        let Spec { init_containers, containers, ephemeral_containers, .. } = &*self.spec;
        [init_containers, containers, ephemeral_containers]
            .into_iter()
            .flat_map(|list| list.iter())
            .map(|container| &**container)
    }

    /// Whether the pod declares that it runs on Windows.
    pub fn is_for_windows(&self) -> bool {
        self.spec.os.name.as_str() == "windows"
    }

    /// A new image or a new container is the only way for an update to start other code.
    pub fn runs_the_same_images_as(&self, old: &Self) -> bool {
        self.images().eq(old.images())
    }

    fn images(&self) -> impl Iterator<Item = (&str, &str)> {
        self.containers().map(|container| (container.name.as_str(), container.image.as_str()))
    }
}

impl Container<'_> {
    /// Each host that a probe or a hook names, after the field that holds it.
    pub fn handler_hosts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("livenessProbe", &self.liveness_probe),
            ("readinessProbe", &self.readiness_probe),
            ("startupProbe", &self.startup_probe),
            ("lifecycle.postStart", &self.lifecycle.post_start),
            ("lifecycle.preStop", &self.lifecycle.pre_stop),
        ]
        .into_iter()
        .flat_map(|(field, handler)| {
            [&handler.http_get, &handler.tcp_socket].map(|endpoint| (field, endpoint.host.as_str()))
        })
        .filter(|(_, host)| !host.is_empty())
    }
}

/// The keys and values of the annotations that set an AppArmor profile.
#[derive(Default)]
pub struct AppArmorAnnotations<'a>(pub Vec<(Str<'a>, Text<'a>)>);

impl<'de: 'a, 'a> Deserialize<'de> for AppArmorAnnotations<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for AppArmorAnnotations<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map of annotations")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<Str>()? {
            if key.as_str().starts_with("container.apparmor.security.beta.kubernetes.io/") {
                self.0.push((key, map.next_value()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

/// A volume's type is the name of its other key, so types newer than this plugin are seen too.
#[derive(Default)]
pub struct Volume<'a> {
    pub name: Text<'a>,
    /// One in a valid pod, or none, which the API server turns into an `emptyDir`.
    pub types: Vec<Str<'a>>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Volume<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Volume<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a volume")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<Str>()? {
            if key.as_str() == "name" {
                self.name = map.next_value()?;
            } else if map.next_value::<Option<IgnoredAny>>()?.is_some() {
                self.types.push(key);
            }
        }
        Ok(self)
    }
}
