//! A `change.json` without a version, which has a `goal` and a tagged `step`.

use serde_json::{Value, json};
use text::shell;

/// Converts a journal to format 2. What does not fit is left as it is, for the reader to refuse.
pub(super) fn upgrade(mut journal: Value) -> Value {
    let Some(fields) = journal.as_object_mut() else {
        return journal;
    };
    fields.insert("formatVersion".to_owned(), 2.into());
    if let Some(command) = fields.remove("goal").as_ref().and_then(command) {
        fields.insert("command".to_owned(), command.into());
    }
    if let Some(Value::Object(pending)) = fields.get_mut("pending")
        && let Some((step, members)) = pending.get("step").and_then(step)
    {
        pending.extend([("step".to_owned(), step), ("members".to_owned(), members)]);
    }
    journal
}

fn command(goal: &Value) -> Option<String> {
    Some(
        match (
            goal.as_str(),
            goal["add"].as_array(),
            goal["remove"].as_str(),
        ) {
            (Some("close-http"), ..) => "enable-tls --finish".to_owned(),
            (Some("trust-new-ca"), ..) => "rotate-ca".to_owned(),
            (Some("drop-old-ca"), ..) => "rotate-ca --finish".to_owned(),
            (Some(same), ..) => same.to_owned(),
            (_, Some(specs), _) => {
                format!(
                    "add {}",
                    specs
                        .iter()
                        .filter_map(Value::as_str)
                        .map(shell)
                        .collect::<Vec<_>>()
                        .join(" ")
                )
            }
            (.., name) => format!("remove {}", shell(name?)),
        },
    )
}

fn step(step: &Value) -> Option<(Value, Value)> {
    let (tag, content) = step.as_object()?.iter().next()?;
    Some(match tag.as_str() {
        "update" => (content[1].clone(), json!([content[0]])),
        "revive" => ("renew-expired".into(), content.clone()),
        "join" => ("add".into(), json!([content.as_str()?.split_once('=')?.0])),
        "leave" => ("remove".into(), json!([content])),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_goal_and_step_is_carried_over() {
        let rows = [
            (
                json!("enable-tls"),
                json!({"update": ["a", "peer-https"]}),
                "enable-tls",
                "peer-https",
                json!(["a"]),
            ),
            (
                json!("close-http"),
                json!({"update": ["b", "close-http"]}),
                "enable-tls --finish",
                "close-http",
                json!(["b"]),
            ),
            (
                json!("drop-old-ca"),
                json!({"update": ["c", "reissue"]}),
                "rotate-ca --finish",
                "reissue",
                json!(["c"]),
            ),
            (
                json!("renew"),
                json!({"revive": ["a", "b"]}),
                "renew",
                "renew-expired",
                json!(["a", "b"]),
            ),
            (
                json!({"add": ["d=h:1:2", "e=[::1]"]}),
                json!({"join": "e=[::1]"}),
                "add d=h:1:2 'e=[::1]'",
                "add",
                json!(["e"]),
            ),
            (
                json!({"remove": "8e9e"}),
                json!({"leave": "8e9e"}),
                "remove 8e9e",
                "remove",
                json!(["8e9e"]),
            ),
        ];
        for (goal, step, command, kind, members) in rows {
            let upgraded = upgrade(
                json!({"goal": goal, "finished": false, "pending": {"step": step, "backup": "b"}}),
            );
            let pending = json!({"step": kind, "members": members, "backup": "b"});
            assert_eq!(
                upgraded,
                json!({"formatVersion": 2, "command": command, "finished": false, "pending": pending})
            );
        }
    }
}
