//! Makes a plugin of each Constraint among some objects.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quarterdeck_formats::is_name;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::{InvalidConfig, Mode, ModuleSpec, PluginConfig, PluginSpec};
use quarterdeck_sandbox::opa::Rego;
use quarterdeck_sandbox::{Grant, Module, Sandbox};
use serde_json::{Value, json};

use crate::compiler::{self, Bundle};
use crate::constraint::Constraint;
use crate::evaluator::{self, Compiled, ConstraintEvaluator};
use crate::expansion::Expansion;
use crate::inventory::{self, Settings};
use crate::matching::{Kinds, Match, Source};
use crate::review::Reviews;
use crate::{Config, Kind, Template, rules, schema};

/// Remembers what has been compiled. Its methods block, for seconds if there is much to compile.
pub struct Gatekeeper {
    sandbox: Arc<Sandbox>,
    /// What holds for every Constraint.
    pub config: Config,
    /// By the digest of the Rego.
    modules: HashMap<String, Result<Arc<Rego>, String>>,
    /// From when the first template has compiled.
    reviews: Option<Arc<Reviews>>,
    /// Of the objects that are neither templates nor Constraints, by kind and name.
    last_good: HashMap<(String, String), Manifest>,
}

/// What has become of one object.
pub enum Loaded {
    /// A Constraint. Any mistake in it, or in its template, shows when the plugin loads.
    Plugin(Box<PluginSpec>),
    /// Another kind of object, which Constraints make use of.
    Used,
    /// The error starts with the object's source.
    Refused(String),
}

/// All but the Constraints.
#[derive(Default)]
struct Shared {
    templates: BTreeMap<String, Result<Arc<Compiled>, String>>,
    expansions: Vec<Expansion>,
    settings: Vec<Settings>,
}

impl Gatekeeper {
    /// One that has compiled nothing yet.
    pub fn new(sandbox: Arc<Sandbox>, config: Config) -> Self {
        Self { sandbox, config, modules: HashMap::new(), reviews: None, last_good: HashMap::new() }
    }

    /// Returns one result for each object. Of two objects with one name, the first counts.
    /// `is_taken` says whether some other plugin has a name.
    pub fn load(&mut self, objects: &[&Manifest], is_taken: impl Fn(&str) -> bool) -> Vec<Loaded> {
        let (mut shared, mut firsts) = (Shared::default(), HashMap::new());
        let mut earlier = std::mem::take(&mut self.modules);
        self.last_good.retain(|key, _| objects.iter().any(|it| identity(it) == *key));
        let checked = Vec::from_iter(objects.iter().map(|&object| {
            if Kind::of(object) == Some(Kind::Config) {
                self.config.check_place_of(object).map_err(|error| describe(object, &error))?;
            }
            let first = *firsts.entry((&object.kind, object.metadata("name"))).or_insert(object);
            let added = match std::ptr::eq(first, object) {
                true => self.add(&mut shared, object, &mut earlier),
                false => Err(anyhow!("it is also in {}, which counts", first.source)),
            };
            added.map_err(|error| describe(object, &error))
        }));
        let is_constraint = |it: &Manifest| Kind::of(it) == Some(Kind::Constraint);
        let mut names = HashSet::new();
        let constraints =
            firsts.values().filter(|it| is_constraint(it)).filter_map(|it| it.metadata("name"));
        let shared_names =
            HashSet::<&str>::from_iter(constraints.filter(|name| !names.insert(*name)));
        let each = objects.iter().zip(checked).map(|(object, checked)| match checked {
            Err(error) => Loaded::Refused(error),
            Ok(()) if !is_constraint(object) => Loaded::Used,
            Ok(()) => {
                let name =
                    plugin_name(object, |name| shared_names.contains(name) || is_taken(name));
                Loaded::Plugin(shared.plugin(name, object, &self.config).into())
            }
        });
        each.collect()
    }

    fn add(
        &mut self,
        shared: &mut Shared,
        object: &Manifest,
        earlier: &mut HashMap<String, Result<Arc<Rego>, String>>,
    ) -> Result<()> {
        match Kind::of(object) {
            Some(Kind::Constraint) => {}
            Some(Kind::ConstraintTemplate) => {
                let kind = Template::kind_of(object).unwrap_or_default();
                ensure!(
                    kind.is_empty() || !shared.templates.contains_key(kind),
                    "another ConstraintTemplate defines its kind"
                );
                let compiled = self.compile(object, earlier).map(Arc::new);
                shared.templates.insert(
                    kind.into(),
                    compiled.as_ref().cloned().map_err(|it| describe(object, it)),
                );
                compiled?;
            }
            Some(Kind::ExpansionTemplate | Kind::Config | Kind::SyncSet) => {
                if let Err(error) = shared.add(object) {
                    self.last_good.get(&identity(object)).map(|it| shared.add(it)).transpose()?;
                    return Err(error);
                }
                self.last_good.insert(identity(object), object.clone());
            }
            Some(Kind::Unsupported) | None => {
                bail!("Quarterdeck does not run objects of this kind")
            }
        }
        Ok(())
    }

    fn compile(
        &mut self,
        object: &Manifest,
        earlier: &mut HashMap<String, Result<Arc<Rego>, String>>,
    ) -> Result<Compiled> {
        let template = Template::read(object)?;
        let bundle = Bundle::of(&template.source)?;
        let rego = self.modules.entry(bundle.digest()).or_insert_with_key(|digest| {
            let compile =
                || bundle.compile(&self.sandbox).map(Arc::new).map_err(|it| format!("{it:#}"));
            earlier.remove(digest).unwrap_or_else(compile)
        });
        let reads_inventory = ["data.inventory", r#"data["inventory"]"#]
            .iter()
            .any(|it| template.source.mentions(it));
        let reads_namespace = template.source.mentions("namespaceObject");
        let rego = rego.clone().map_err(|it| anyhow!(it))?;
        let reviews = match &self.reviews {
            Some(reviews) => reviews,
            None => self.reviews.insert(Reviews::new(compiler::parser(&self.sandbox)?).into()),
        };
        Ok(Compiled {
            suits_parser: reviews.parser.suits(&rego),
            reviews: reviews.clone(),
            rego,
            template,
            reads_inventory,
            reads_namespace,
        })
    }
}

impl Shared {
    fn add(&mut self, object: &Manifest) -> Result<()> {
        match Kind::of(object) {
            Some(Kind::ExpansionTemplate) => self.expansions.push(Expansion::read(object)?),
            _ => self.settings.push(Settings::read(object)?),
        }
        Ok(())
    }

    fn plugin(&self, name: String, object: &Manifest, config: &Config) -> PluginSpec {
        let (mut constraint, read) = match Constraint::read(object) {
            Ok(constraint) => (constraint, Ok(())),
            Err(error) => (Constraint::salvage(object), Err(error)),
        };
        constraint
            .matching
            .excluded_namespaces
            .extend(self.settings.iter().flat_map(Settings::excluded));
        let mut parameters = Value::from(constraint.parameters.clone());
        let compiled = read.and_then(|()| {
            let compiled = self.templates.get(&object.kind).context("there is no ConstraintTemplate for its kind")?;
            let compiled = compiled.clone().map_err(|error| anyhow!("its template did not load: {error}"))?;
            schema::apply(&compiled.template.schema, &mut parameters, "spec.parameters")?;
            let has_inventory = !compiled.reads_inventory || !self.inventory(&compiled, config).is_empty();
            ensure!(has_inventory, "its template reads data.inventory, and no kind is granted; add a SyncSet, or set `gatekeeper.grants`");
            Ok(compiled)
        });

        let (usable, matching) = (compiled.as_ref().ok(), &constraint.matching);
        let mut keys = config.keys(usable.is_some_and(|it| it.reads_inventory));
        (keys["mode"], keys["audit"]) =
            (json!(constraint.mode(config.mode)), json!(constraint.is_audited()));
        if let Some(compiled) = usable {
            let mut grants = self.inventory(compiled, config);
            let reads_namespaces =
                compiled.reads_namespace || !matching.namespace_selector.is_empty();
            grants.extend(
                Some(evaluator::namespaces()).filter(|it| reads_namespaces && !grants.contains(it)),
            );
            (keys["settings"], keys["grants"]) = (parameters, json!(grants));
        } else {
            // It fails before its `match` is looked at. Otherwise selectors would only split entries.
            let (namespaces, objects) = matching.as_selectors();
            keys["match"] = json!({"namespaceSelector": namespaces, "objectSelector": objects});
            if matching.has_wildcard() {
                // It would also refuse the edit that mends it.
                keys["mode"] = json!(Mode::Monitor);
            }
        }

        let expansions = self.expansions_for(matching);
        let parents = expansions.iter().flat_map(Expansion::parents);
        let parents = parents.map(|it| Kinds { api_groups: vec![it.group], kinds: vec![it.kind] });
        let kinds = Vec::from_iter(
            matching.kinds.iter().cloned().chain(parents.filter(|_| !matching.kinds.is_empty())),
        );
        let own = usable.map(|it| it.template.operations.clone()).filter(|it| !it.is_empty());
        let operations = own.unwrap_or_else(|| config.operations());
        let rules = rules::rules(&kinds, &operations, usable.is_none());
        let own_name = one_line(object.metadata("name").unwrap_or_default(), 253).into_owned();
        let behaviour = format!(
            "{:?}",
            (
                usable.map(|it| (it.rego.digest(), &it.template.description)),
                &own_name,
                matching,
                &rules,
                &expansions
            )
        );

        let origin = title(object);
        let config = match (PluginConfig::of_value(&keys), &compiled) {
            (Ok(config), Ok(_)) => Ok(config),
            (Ok(config), Err(error)) => {
                Err(InvalidConfig::refused(anyhow!(describe(object, error)), config))
            }
            (Err(error), _) => Err(InvalidConfig::unreadable(
                error.context(origin.clone()),
                Some(keys.to_string().as_bytes()),
            )),
        };
        let compiled = compiled.map_err(|error| format!("{error:#}"));
        let evaluator = ConstraintEvaluator {
            name: own_name,
            compiled,
            matching: constraint.matching,
            rules,
            expansions,
        };
        let module =
            ModuleSpec::Compiled(Module::new(Module::digest_of(behaviour.as_bytes()), evaluator));
        PluginSpec { name, module, config, origin }
    }

    /// What the template says it needs or, if it is silent, all that Gatekeeper would have synced.
    fn inventory(&self, compiled: &Compiled, config: &Config) -> Vec<Grant> {
        let mut grants = match &compiled.template.requires[..] {
            _ if !compiled.reads_inventory => return Vec::new(),
            [] => {
                inventory::usable(&Vec::from_iter(self.settings.iter().flat_map(Settings::synced)))
            }
            required => required.to_vec(),
        };
        grants.extend(config.grants.iter().cloned());
        let mut seen = HashSet::new();
        grants.retain(|it| seen.insert(it.clone()));
        grants
    }

    fn expansions_for(&self, matching: &Match) -> Vec<Expansion> {
        let (mut found, mut rest) = (Vec::<Expansion>::new(), self.expansions.clone());
        let leads_there = |it: &Expansion, found: &[Expansion]| {
            matching.source != Source::Original
                && (matching.takes_kind(&it.generated)
                    || found.iter().any(|next| next.applies_to(&it.generated)))
        };
        while let Some(at) = rest.iter().position(|it| leads_there(it, &found)) {
            found.push(rest.remove(at));
        }
        found
    }
}

/// The Constraint's own name, or else that name after its kind.
fn plugin_name(object: &Manifest, is_taken: impl Fn(&str) -> bool) -> String {
    let own = object.metadata("name").unwrap_or_default();
    let qualified = format!("{}.{own}", object.kind.to_lowercase());
    let hashed = format!("constraint.{}", &Module::digest_of(qualified.as_bytes())[7..23]);
    [own.into(), qualified].into_iter().find(|it| is_name(it) && !is_taken(it)).unwrap_or(hashed)
}

fn identity(object: &Manifest) -> (String, String) {
    (object.kind.clone(), object.metadata("name").unwrap_or_default().into())
}

fn describe(object: &Manifest, error: &anyhow::Error) -> String {
    format!("{}: {}", title(object), one_line(&format!("{error:#}"), 2000))
}

fn title(object: &Manifest) -> String {
    let name = object.metadata("name").unwrap_or("(unnamed)");
    one_line(&format!("{}: {} {name}", object.source, object.kind), 600).into_owned()
}
