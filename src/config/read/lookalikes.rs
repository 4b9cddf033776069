//! Characters that web pages and word processors put in place of TOML's own. They look right, so the parser's message
//! about the line would mislead. So would its message for a missing quote.

/// What to say of the first one that stands outside a string and a comment.
pub fn find(line: &str) -> Option<String> {
    if line.trim_start().starts_with("```") {
        return Some(
            "this line is a code fence from Markdown, and no part of the settings; delete it".into(),
        );
    }
    let mut quote = None;
    let mut last_inside = None;
    for (index, character) in line.chars().enumerate() {
        match (quote, character) {
            (None, '#') => break,
            (None, '"' | '\'') => quote = Some(character),
            (None, _) if let Some(advice) = advice_on(character, index) => return Some(advice),
            (Some(opening), _) if character == opening => quote = None,
            (Some(_), _) if is_curly_quote(character) => last_inside = advice_on(character, index),
            _ => {}
        }
    }
    // A string that never ends may have been closed by a curly quote.
    quote.and(last_inside)
}

/// The offset of the first line that ends inside a string. A text with strings of several lines is left to the parser.
pub fn line_with_open_string(text: &str) -> Option<usize> {
    if text.contains("\"\"\"") || text.contains("'''") {
        return None;
    }
    let mut start = 0;
    text.split_inclusive('\n').find_map(|line| {
        start += line.len();
        ends_in_string(line).then(|| start - line.len())
    })
}

fn ends_in_string(line: &str) -> bool {
    let mut quote = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '#') => break,
            (None, '"' | '\'') => quote = Some(character),
            (Some('"'), '\\') => _ = characters.next(),
            (Some(opening), _) if character == opening => quote = None,
            _ => {}
        }
    }
    quote.is_some()
}

fn advice_on(character: char, index: usize) -> Option<String> {
    let (what, fix) = match character {
        '\u{a0}' | '\u{202f}' | '\u{2007}' => ("a no-break space", "type a plain space in its place"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => {
            ("an invisible character", "delete it")
        }
        _ if character.is_whitespace() && !character.is_ascii() => {
            ("an unusual space", "type a plain space in its place")
        }
        _ if is_curly_quote(character) => ("a curly quote", "type a straight one, \", in its place"),
        _ => return None,
    };
    let (column, code) = (index + 1, u32::from(character));
    Some(format!("column {column} has {what} (U+{code:04X}), as text from a web page often does; {fix}"))
}

fn is_curly_quote(character: char) -> bool {
    matches!(character, '\u{2018}'..='\u{201f}')
}
