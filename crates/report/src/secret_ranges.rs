//! Finds passwords, tokens and keys in text of any format. It goes by names and by shapes, since
//! either may be mistyped.

use std::ops::Range;

/// The name of a secret ends in one of these. Case, `-` and `_` do not count.
const NAMES: [&str; 9] = [
    "token",
    "password",
    "passwd",
    "secret",
    "certificatekey",
    "keydata",
    "privatekey",
    "secretkey",
    "accesskey",
];
/// Their value is NAME:PASSWORD.
const LOGIN_NAMES: [&str; 2] = ["--user", "ETCDCTL_USER"];
/// This is the length of 16 bytes in hex.
const SHORTEST_KEY: usize = 32;
/// This is the length of 16 bytes in base64.
const SHORTEST_PADDED_KEY: usize = 24;

/// Returns the secrets' ranges in order, and apart from each other.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = [
        logins(text, Reach::Line),
        named(text),
        shaped(text),
        private_keys(text),
    ]
    .concat();
    found.sort_by_key(|range| range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        earlier.end = if overlaps {
            earlier.end.max(later.end)
        } else {
            earlier.end
        };
        overlaps
    });
    found
}

/// The longest runs of such characters, each with its offset.
pub(super) fn runs(
    text: &str,
    is_part: impl Fn(char) -> bool + Copy,
) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let from = rest.trim_start_matches(|c| !is_part(c));
        let run;
        (run, rest) = from.split_at(from.find(|c| !is_part(c)).unwrap_or(from.len()));
        (!run.is_empty()).then(|| (text.len() - from.len(), run))
    })
}

/// This says how far a password may go on after a space or a quote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// This suits sentences.
    Word,
    Line,
}

/// Returns the password of each URL, or its user if that stands alone, as a token does. The scheme
/// may be missing or broken.
pub(super) fn logins(text: &str, reach: Reach) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (line_start, line) in runs(text, |c| c != '\n').filter(|(_, line)| line.contains('@')) {
        // This is the start of a password that an earlier word began.
        let mut open = None;
        for (word_start, word) in runs(line, |c| !c.is_whitespace() && !"\"'".contains(c)) {
            let mut start = line_start + word_start;
            let mut previous = None::<&str>;
            for piece in word.split("://") {
                let has_scheme = previous
                    .replace(piece)
                    .is_some_and(|scheme| !scheme.ends_with("ssh"));
                let (login, host) = piece
                    .rsplit_once('@')
                    .map_or((piece, None), |(login, host)| (login, Some(host)));
                let after_colon = login.find(':').map(|colon| start + colon + 1);
                if has_scheme {
                    let port = login
                        .rsplit(':')
                        .next()
                        .unwrap_or_default()
                        .trim_end_matches([',', '/', ']', '}']);
                    let is_address = host.is_none() && port.parse::<u16>().is_ok();
                    open = if reach == Reach::Line && !is_address {
                        after_colon
                    } else {
                        None
                    };
                }
                let is_other_notation = host.is_some_and(|host| host.starts_with("sha256:"))
                    || (!has_scheme
                        && ["system:", "email:"]
                            .iter()
                            .any(|kind| login.starts_with(kind)));
                if host.is_some() && !is_other_notation {
                    let from = open.or(after_colon).or(has_scheme.then_some(start));
                    found.extend(
                        from.map(|from| from..start + login.len())
                            .filter(|range| !range.is_empty()),
                    );
                }
                start += piece.len() + "://".len();
            }
        }
    }
    found
}

/// Returns the values of settings whose names say that they are secret.
fn named(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for (start, name) in runs(text, |c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        let folded = name.to_ascii_lowercase().replace(['-', '_'], "");
        // etcd's initial-cluster-token only tells clusters apart.
        let is_secret =
            NAMES.iter().any(|end| folded.ends_with(end)) && !folded.ends_with("clustertoken");
        if !(is_secret || LOGIN_NAMES.contains(&name))
            || found.last().is_some_and(|last| start < last.end)
        {
            continue;
        }
        let before = text[..start].trim_end_matches([' ', '\t']);
        let needs_no_sign = name.contains('_')
            || name.starts_with("--")
            || before.ends_with('-')
            || before.is_empty()
            || before.ends_with('\n');
        let Some(mut value) = value_after(text, start + name.len(), needs_no_sign) else {
            continue;
        };
        // etcd's auth-token names a method and its key files.
        if folded.ends_with("authtoken") && text[value.clone()].starts_with("jwt,") {
            continue;
        }
        if !is_secret {
            // A name alone is no secret.
            let Some(colon) = text[value.clone()].find(':') else {
                continue;
            };
            value.start += colon + 1;
        }
        found.push(value);
    }
    found
}

/// Takes `NAME: X`, `NAME=X`, `--NAME X`, X on the next line, and a list item's `name: NAME` with
/// its `value: X`.
fn value_after(text: &str, name_end: usize, needs_no_sign: bool) -> Option<Range<usize>> {
    let is_syntax = |c: char| c.is_whitespace() || "\"':=,|>-[{\\".contains(c);
    let first = text[name_end..].trim_start_matches(is_syntax);
    let gap = &text[name_end..text.len() - first.len()];
    let value = match first
        .strip_prefix("value")
        .filter(|rest| rest.starts_with(is_syntax))
    {
        Some(rest) => rest.trim_start_matches(is_syntax),
        None if gap.contains([':', '='])
            || (needs_no_sign && gap.starts_with([' ', '\t', '"', '\''])) =>
        {
            first
        }
        None => return None,
    };
    let start = text.len() - value.len();
    let opening = text[..start]
        .chars()
        .next_back()
        .filter(|c| "\"'".contains(*c));
    // The setting is empty or a map, and this is another one.
    if (text[name_end..start].contains('\n') || gap.contains(['{', ','])) && starts_a_setting(value)
    {
        return None;
    }
    let ends = |rest: &str| match opening {
        Some(quote) => rest.starts_with([quote, '\n']),
        None => {
            ["\n", " --", " #", ", ", "}", "\","]
                .iter()
                .any(|end| rest.starts_with(end))
                || rest.strip_prefix(' ').is_some_and(starts_a_setting)
        }
    };
    Some(
        start
            ..start
                + value
                    .char_indices()
                    .find(|(at, _)| ends(&value[*at..]))
                    .map_or(value.len(), |(at, _)| at),
    )
}

fn starts_a_setting(text: &str) -> bool {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_\"".contains(c));
    match rest.split_at_checked(1) {
        Some((":", value)) => value.starts_with(|c: char| c.is_whitespace() || "\"[{".contains(c)),
        // Or it is the end of base64.
        Some(("=", value)) => !value.is_empty() && !value.starts_with(['=', '\r', '\n']),
        _ => false,
    }
}

/// Finds bootstrap tokens, web tokens, and keys in hex or base64.
fn shaped(text: &str) -> Vec<Range<usize>> {
    let range = |(start, run): (usize, &str)| start..start + run.len();
    let is_token = |(_, run): &(usize, &str)| {
        let is_bootstrap = |(id, rest): (&str, &str)| {
            (id.len(), rest.len()) == (6, 16) && !rest.contains(['.', '-'])
        };
        run.split_once('.').is_some_and(is_bootstrap)
            || (run.starts_with("eyJ") && run.len() >= SHORTEST_KEY)
    };
    let is_key = |&(start, run): &(usize, &str)| {
        // Host names and directories have such parts too.
        let is_part_of_name = text[start + run.len()..].starts_with(['-', '.', '/']);
        let is_long = run.len() >= SHORTEST_KEY && run.contains(|c: char| c.is_ascii_digit());
        is_long && !is_part_of_name && !text[..start].ends_with("sha256:")
    };
    let is_padded = |&(start, run): &(usize, &str)| {
        let rest = &text[start + run.len()..];
        let after = rest.trim_start_matches('=');
        let length = run.len() + rest.len() - after.len();
        let is_last = after
            .chars()
            .next()
            .is_none_or(|c| c.is_whitespace() || "\"',}".contains(c));
        length > run.len() && length >= SHORTEST_PADDED_KEY && length.is_multiple_of(4) && is_last
    };
    let tokens = runs(text, |c| c.is_ascii_alphanumeric() || "._-".contains(c)).filter(is_token);
    let keys = runs(text, |c| c.is_ascii_alphanumeric()).filter(is_key);
    let padded = runs(text, |c| c.is_ascii_alphanumeric() || "+/".contains(c)).filter(is_padded);
    tokens.chain(keys).chain(padded).map(range).collect()
}

/// Returns what follows the first line of a private key in PEM, up to anything that base64 cannot
/// hold.
fn private_keys(text: &str) -> Vec<Range<usize>> {
    const MARK: &str = "PRIVATE KEY-----";
    let body = |start: usize| {
        let is_body =
            |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "+/=\\#".contains(c);
        start..text.len() - text[start..].trim_start_matches(is_body).len()
    };
    let label_start = |at: &usize| {
        text[..*at]
            .trim_end_matches(|c: char| c.is_ascii_uppercase() || c == ' ')
            .len()
    };
    let starts = text
        .match_indices(MARK)
        .map(|(at, _)| at)
        .filter(|at| text[label_start(at)..].starts_with("BEGIN"));
    starts.map(|at| body(at + MARK.len())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each text has its secrets between « and ».
    #[test]
    fn secrets_are_found_by_name_and_by_shape_and_nothing_else_is() {
        for marked in [
            "- https://me:«pw»@host:2379",
            "https://«t0ken»@host,https://me:«p@s,s/w#rd»@other",
            "HTTPS_PROXY=me:«a=b»@proxy:3128",
            "url: 'https://me:«two 'words»@host' # ask",
            "https://host:2379 # ask me@example.test",
            "ssh://root@host, root@host:/etc, etcd:3.5@sha256:0, system:admin@kubernetes",
            "token: «two words» # why\nttl: 1h",
            "{\"token\":\"«a,b»\",\"ttl\":\"1h\"}",
            "bootstrapToken:\n  apiServerEndpoint: host:6443\n  token:\n    «short»",
            "- name: oidc-client-secret\n  value: \"«é»\"",
            "ROOT_PASSWORD «x»\nEMPTY_PASSWORD=\nETCD_NAME=a",
            "etcd --discovery-password «x» --user=me:«y» --initial-cluster-token=z \
             --token-auth-file=/f",
            "ETCD_AUTH_TOKEN=jwt,priv-key=/srv/signing.pem\nNPM_AUTH_TOKEN=«x»",
            "# the token for joins",
            "ROOT_PASSWORD=«a b» ETCD_DATA_DIR=/data",
            "tokn «abcdef.0123456789abcdef»",
            "kye: «0123456789abcdef0123456789abcdef», sha256:0123456789abcdef0123456789abcdef",
            "0123456789abcdef0123456789abcdef-1.elb.test, \
             StructuredAuthenticationConfiguration=true",
            "secrt: «c2l4dGVlbi+/Zi/hIGtleQ»==",
            "-----BEGIN EC PRIVATE KEY-----«\n  MHc/AQ\n  »-----END EC PRIVATE KEY-----\nname: a",
        ] {
            let text = marked.replace(['«', '»'], "");
            let expected: Vec<_> = marked.split(['«', '»']).skip(1).step_by(2).collect();
            assert_eq!(
                find(&text)
                    .into_iter()
                    .map(|range| &text[range])
                    .collect::<Vec<_>>(),
                expected,
                "{text}"
            );
        }
    }

    proptest::proptest! {
        #[test]
        fn ranges_lie_in_the_text(text in "(token|--user|value|://|BEGIN PRIVATE \
            KEY-----|[é\u{a0}a1@:=\"', \n-]){0,24}") {
            for range in find(&text).into_iter().chain(logins(&text, Reach::Word)) {
                proptest::prop_assert!(text.get(range).is_some());
            }
        }
    }
}
