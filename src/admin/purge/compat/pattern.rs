//! The regular expressions that Varnish's clients send are lists of literals in a few fixed
//! wrappers. These are unwrapped; anything else is refused, never guessed at.

/// What stands for "the start or end of a tag" in the known wrappers.
const BOUNDARIES: [&str; 8] =
    ["(^|,)", "(^|\\,)", "(,|$)", "($|\\,)", "($|,)", "(,.+)?$", "(^|\\s)", "(\\s|$)"];

#[derive(Debug, PartialEq)]
pub enum Covered {
    Exactly(String),
    Below(String),
}

pub fn is_everything(pattern: &str) -> bool {
    matches!(pattern.trim_start_matches('^').trim_end_matches('$'), ".*" | "(.*)" | ".+" | ".")
}

/// A plain list, separated by commas or white space.
pub fn words(list: &str) -> impl Iterator<Item = String> {
    list.split([',', ' ', '\t']).filter(|word| !word.is_empty()).map(String::from)
}

/// The alternatives of a pattern. A bare dot is a dot, since several senders do not escape.
pub fn literals(pattern: &str) -> Result<Vec<String>, String> {
    // No header can hold a line break, so it can mark the boundaries.
    let marked = BOUNDARIES.iter().fold(pattern.to_owned(), |text, boundary| text.replace(boundary, "\n"));
    let unwrapped = !marked.contains(['\n', '(']);
    let mut found = vec![];
    let mut current = String::new();
    let mut closed = false;
    let mut depth = 0;
    let mut has_start = false;
    let mut has_end = false;
    let mut characters = marked.chars().chain(['|']);
    while let Some(character) = characters.next() {
        match character {
            '|' if depth == 0 && has_start && !has_end => return Err("it matches whatever starts so".into()),
            '|' => {
                (has_start, has_end) = (has_start && depth > 0, false);
                found.extend(if unwrapped { words(&current).collect() } else { vec![current.clone()] });
                (current, closed) = (String::new(), false);
            }
            '\n' | '^' | '(' if current.is_empty() => {
                depth += i32::from(character == '(');
                has_start |= character != '(';
            }
            '\n' | '$' | ')' => {
                (closed, depth) = (true, depth - i32::from(character == ')'));
                has_end |= character != ')';
            }
            _ if closed => return Err("text follows the end of a group".into()),
            _ => current.push(literal(character, &mut characters)?),
        }
    }
    found.retain(|literal| !literal.is_empty());
    if depth != 0 || !current.is_empty() {
        Err("its brackets or escapes are not closed".into())
    } else {
        Ok(found)
    }
}

/// A URL pattern that is anchored at the start and otherwise literal.
pub fn place(pattern: &str) -> Result<Covered, String> {
    let rest = pattern.strip_prefix('^').ok_or("it could match anywhere in a URL; start it with ^")?;
    let below = [".*$", "(.*)$", ".*", "(.*)"].iter().find_map(|ending| rest.strip_suffix(ending));
    let exact = if below.is_none() { rest.strip_suffix('$') } else { None };
    let mut characters = below.or(exact).unwrap_or(rest).chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.push(literal(character, &mut characters)?);
    }
    match (text.starts_with('/'), exact) {
        (false, _) => Err("it does not start with /".into()),
        (true, Some(_)) => Ok(Covered::Exactly(text)),
        (true, None) => Ok(Covered::Below(text)),
    }
}

fn literal(character: char, rest: &mut impl Iterator<Item = char>) -> Result<char, String> {
    match character {
        '\\' => rest
            .next()
            .filter(|escaped| !escaped.is_ascii_alphanumeric())
            .ok_or_else(|| "it has a character class".into()),
        '*' | '+' | '?' | '[' | ']' | '{' | '}' | '(' | ')' | '|' | '^' | '$' => {
            Err(format!("it has the operator {character}"))
        }
        plain => Ok(plain),
    }
}
