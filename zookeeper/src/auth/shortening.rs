//! From a Kerberos principal to the name that ACLs know it by.

use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is well formed")
}

static PRINCIPAL: LazyLock<Regex> =
    LazyLock::new(|| pattern("^(?<name>[^/@]*)(?:/(?<host>[^/@]*))?@(?<realm>[^/@]*)$"));
static RULE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ RULE: \[ (?<parts>\d+) : (?<format>[^\]]*) \]
        (?: \( (?<filter>[^)]*) \) )?
        (?: s / (?<from>[^/]*) / (?<to>[^/]*) / (?<all>g)? )?",
    )
});
/// In a rule's format, a part of the principal.
static PART: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$(\d*)"));
/// In a replacement, an escaped character or a group.
static SPECIAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(.)|\$(\d)"));

/// How a principal becomes a `sasl` identity: the rules give its name, and its host and realm follow
/// unless they are removed. By default that leaves it as it is.
#[derive(Clone, Debug, Default)]
pub struct Shortening {
    /// ZooKeeper's `auth_to_local`.
    pub rules: Rules,
    /// Its `removeHostFromPrincipal`.
    pub removes_host: bool,
    /// Its `removeRealmFromPrincipal`.
    pub removes_realm: bool,
}

impl Shortening {
    /// A principal that the rules give no simple name stays whole, so that it cannot pass for a
    /// namesake in another realm.
    pub(super) fn shorten(&self, principal: &str, default_realm: Option<&str>) -> String {
        let shortened = PRINCIPAL.captures(principal).and_then(|found| {
            let (realm, host) = (&found["realm"], found.name("host").map(|host| host.as_str()));
            let parts = Vec::from_iter([realm, &found["name"]].into_iter().chain(host));
            let name = self.rules.0.iter().find_map(|rule| rule.apply(&parts, default_realm))?;
            let host = host.filter(|_| !self.removes_host).map(|host| format!("/{host}"));
            let realm = (!self.removes_realm).then(|| format!("@{realm}"));
            (!name.contains(['/', '@']))
                .then(|| [Some(name), host, realm].into_iter().flatten().collect())
        });
        shortened.unwrap_or_else(|| principal.into())
    }
}

/// Rules in the form of ZooKeeper's `auth_to_local`, of which the first that fits counts.
#[derive(Clone, Debug)]
pub struct Rules(Vec<Rule>);

/// Why a text is not [`Rules`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rule:?} {problem}")]
pub struct RuleError {
    rule: String,
    problem: String,
}

#[derive(Clone, Debug)]
enum Rule {
    /// The first part of a principal of the default realm.
    Default,
    /// For a principal of that many parts, the format with them filled in, if it passes the filter.
    Format { parts: usize, format: String, filter: Option<Regex>, edit: Option<Substitution> },
}

#[derive(Clone, Debug)]
struct Substitution {
    from: Regex,
    to: String,
    /// How many matches are replaced, or zero for all.
    limit: usize,
}

impl Default for Rules {
    fn default() -> Self {
        Self(vec![Rule::Default])
    }
}

impl FromStr for Rules {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let (rule, after) = if let Some(after) = rest.strip_prefix("DEFAULT") {
                (Rule::Default, after)
            } else if let Some(found) = RULE.captures(rest) {
                let rule = Rule::parse(&found);
                let rule = rule.map_err(|problem| RuleError { rule: found[0].into(), problem })?;
                (rule, &rest[found[0].len()..])
            } else {
                let problem = "is neither DEFAULT nor RULE:[N:FORMAT](FILTER)s/FROM/TO/g".into();
                return Err(RuleError { rule: rest.into(), problem });
            };
            rules.push(rule);
            rest = after.trim_start();
        }
        Ok(Self(rules))
    }
}

impl Rule {
    fn parse(found: &Captures<'_>) -> Result<Self, String> {
        let regex =
            |text: &str| Regex::new(text).map_err(|error| format!("has a bad pattern: {error}"));
        let (parts, format) = (found["parts"].parse().unwrap_or(usize::MAX), &found["format"]);
        let is_part = |it: Captures<'_>| it[1].parse().is_ok_and(|number: usize| number <= parts);
        if !PART.captures_iter(format).all(is_part) {
            return Err(format!("has a `$` that is not one of $0 to ${parts}"));
        }
        let filter =
            found.name("filter").map(|filter| regex(&format!("^(?:{})$", filter.as_str())));
        let edit = found.name("from").map(|from| {
            // Java ends a group's number at a letter, and escapes with a backslash.
            let to = SPECIAL.replace_all(&found["to"], |it: &Captures<'_>| match it.get(1) {
                Some(escaped) => escaped.as_str().replace('$', "$$"),
                None => format!("${{{}}}", &it[2]),
            });
            let limit = usize::from(found.name("all").is_none());
            regex(from.as_str()).map(|from| Substitution { from, to: to.into(), limit })
        });
        let (filter, edit) = (filter.transpose()?, edit.transpose()?);
        Ok(Self::Format { parts, format: format.into(), filter, edit })
    }

    /// `principal` is its realm, and then its one or two parts.
    fn apply(&self, principal: &[&str], default_realm: Option<&str>) -> Option<String> {
        let Self::Format { parts, format, filter, edit } = self else {
            return (Some(principal[0]) == default_realm).then(|| principal[1].into());
        };
        if principal.len() - 1 != *parts {
            return None;
        }
        let part = |it: &Captures<'_>| it[1].parse().map_or("", |number: usize| principal[number]);
        let name = PART.replace_all(format, part);
        if filter.as_ref().is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        Some(match edit {
            Some(Substitution { from, to, limit }) => from.replacen(&name, *limit, to).into(),
            None => name.into(),
        })
    }
}
