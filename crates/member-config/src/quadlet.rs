//! The `[Container]` section of Podman's Quadlet, from which systemd makes a `podman run`.

use super::assignments::Word;
use super::unit_syntax::Line;

const OPTIONS: [(&str, &str); 11] = [
    ("ContainerName", "--name"),
    ("Entrypoint", "--entrypoint"),
    ("Environment", "--env"),
    ("EnvironmentFile", "--env-file"),
    ("Mount", "--mount"),
    ("Network", "--network"),
    ("PublishPort", "--publish"),
    ("Secret", "--secret"),
    ("Tmpfs", "--tmpfs"),
    ("Volume", "--volume"),
    ("WorkingDir", "--workdir"),
];

/// Returns None without an image.
pub fn command(lines: &[Line]) -> Option<Vec<Word>> {
    let of = |key: &'static str| lines.iter().filter(move |line| line.key() == key);
    let image = of("Image").next_back()?;
    let mut command = ["podman", "run"]
        .map(|word| Word::new(word, image.location()))
        .to_vec();
    for (key, option) in OPTIONS {
        let values = of(key).flat_map(|line| line.value_words().words);
        command.extend(values.flat_map(|value| [Word::new(option, &value.location), value]));
    }
    let last = [Some(image), of("Exec").next_back()].into_iter().flatten();
    command.extend(
        of("PodmanArgs")
            .chain(last)
            .flat_map(|line| line.value_words().words),
    );
    Some(command)
}
