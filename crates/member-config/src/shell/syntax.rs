//! A shell script as a tree of commands. Words stay as they are written.

use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;

use crate::assignments::Loss;

pub type Span = Range<usize>;

/// Real scripts nest five deep.
const MAX_DEPTH: usize = 24;

#[derive(Debug)]
pub enum Node {
    Pipeline(Pipeline),
    /// These are lists of which any one may run, or none.
    Branches(Vec<Vec<Node>>),
    Group(Vec<Node>),
    For {
        name: Span,
        values: Vec<Span>,
        body: Vec<Node>,
    },
    Function {
        name: Span,
        body: Rc<[Node]>,
    },
    /// The shell reads nothing from this offset on.
    Broken(usize, Loss),
}

#[derive(Debug, Default)]
pub struct Pipeline {
    pub commands: Vec<Command>,
    pub is_in_background: bool,
}

#[derive(Debug, Default)]
pub struct Command {
    pub words: Vec<Span>,
    pub output: Option<Output>,
    pub input: Option<HereDocument>,
}

#[derive(Debug)]
pub struct Output {
    pub target: Span,
    pub appends: bool,
}

#[derive(Debug)]
pub struct HereDocument {
    pub body: Span,
    /// This is false if its end mark is quoted.
    pub expands: bool,
    pub strips_tabs: bool,
}

enum Token {
    Word(Span),
    /// It comes with its offset.
    Operator(&'static str, usize),
    Output(Output),
    Input(HereDocument),
    OpenQuote(usize),
}

pub fn parse(text: &str) -> Vec<Node> {
    Parser {
        text,
        tokens: tokens(text).into_iter().peekable(),
        depth: 0,
    }
    .list(&[])
}

/// Returns the end of the word at an offset, or with `is_one_part` of the quote or expansion there.
/// Returns None if that stays open.
pub fn end_of(text: &str, start: usize, is_one_part: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut open = Vec::new();
    let mut at = start;
    while let Some(&byte) = bytes.get(at) {
        match (open.last().copied(), byte, bytes.get(at + 1)) {
            (Some(closing), ..) if closing == byte => drop(open.pop()),
            (Some(b'\''), ..) => {}
            (_, b'\\', _) => at += 1,
            (Some(b'`'), ..) => {}
            (_, b'$', Some(bracket @ (b'(' | b'{'))) => {
                open.push(if *bracket == b'(' { b')' } else { b'}' });
                at += 1;
            }
            (_, b'`', _) => open.push(byte),
            (Some(b'"'), ..) => {}
            (_, b'"' | b'\'', _) => open.push(byte),
            (Some(b')'), b'(', _) => open.push(b')'),
            (Some(b')'), b'#', _) if bytes[at - 1].is_ascii_whitespace() => {
                at += text[at..].find('\n')?
            }
            (Some(_), ..) => {}
            // This covers `<(command)`, `((sum))` and `NAME=(array)`.
            (None, b'<' | b'>', Some(b'(')) if at == start => {}
            (None, b'(', Some(b'(')) if at == start => open.push(b')'),
            (None, b'(', _) if at > start && b"=<>".contains(&bytes[at - 1]) => open.push(b')'),
            (None, ..) if b" \t\n;&|()<>".contains(&byte) => break,
            (None, ..) => {}
        }
        at += 1;
        if is_one_part && open.is_empty() {
            break;
        }
    }
    open.is_empty().then(|| text.ceil_char_boundary(at))
}

/// Returns all the words of a text, on whatever line.
pub fn words(text: &str) -> Vec<Span> {
    tokens(text)
        .into_iter()
        .filter_map(|token| {
            if let Token::Word(span) = token {
                Some(span)
            } else {
                None
            }
        })
        .collect()
}

fn tokens(text: &str) -> Vec<Token> {
    const REDIRECTIONS: [&str; 10] = ["<<<", "<<-", "<<", "<&", "<", "&>>", "&>", ">>", ">&", ">"];
    const OPERATORS: [&str; 9] = ["\n", ";;", ";", "&&", "&", "||", "|", "(", ")"];
    let mut found = Vec::new();
    let mut at = 0;
    // These here-documents start after this line. Each has its end mark.
    let mut awaited: Vec<(usize, String)> = Vec::new();
    while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) {
        let unnumbered = rest.strip_prefix(['0', '1', '2']).unwrap_or(rest);
        let is_word = ["<(", ">(", "(("]
            .iter()
            .any(|start| rest.starts_with(start));
        if let Some(blank) = [" ", "\t", "\\\n"]
            .iter()
            .find(|blank| rest.starts_with(**blank))
        {
            at += blank.len();
        } else if rest.starts_with('#') {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(operator) = REDIRECTIONS
            .into_iter()
            .find(|it| unnumbered.starts_with(it) && !is_word)
        {
            let start = text.len()
                - unnumbered[operator.len()..]
                    .trim_start_matches([' ', '\t'])
                    .len();
            let Some(end) = end_of(text, start, false) else {
                found.push(Token::OpenQuote(start));
                break;
            };
            match operator {
                "<<" | "<<-" => {
                    let mark = text[start..end].replace(['"', '\'', '\\'], "");
                    let expands = mark.len() == end - start;
                    let strips_tabs = operator == "<<-";
                    awaited.push((found.len(), mark));
                    found.push(Token::Input(HereDocument {
                        body: end..end,
                        expands,
                        strips_tabs,
                    }));
                }
                ">" | ">>" if !rest.starts_with('2') => {
                    found.push(Token::Output(Output {
                        target: start..end,
                        appends: operator == ">>",
                    }));
                }
                _ => {}
            }
            at = end;
        } else if let Some(operator) = OPERATORS
            .into_iter()
            .find(|it| rest.starts_with(it) && !is_word)
        {
            found.push(Token::Operator(operator, at));
            at += operator.len();
            for (index, mark) in awaited.drain(..if operator == "\n" { awaited.len() } else { 0 }) {
                if let Some(Token::Input(document)) = found.get_mut(index) {
                    at = document.read_body(text, at, &mark);
                }
            }
        } else if let Some(end) = end_of(text, at, false) {
            found.push(Token::Word(at..end));
            at = end;
        } else {
            found.push(Token::OpenQuote(at));
            break;
        }
    }
    found
}

impl HereDocument {
    /// Returns the offset after the end mark's line.
    fn read_body(&mut self, text: &str, start: usize, mark: &str) -> usize {
        self.body = start..start;
        for line in text[start..].split_inclusive('\n') {
            let bare = if self.strips_tabs {
                line.trim_start_matches('\t')
            } else {
                line
            };
            if bare.trim_end_matches('\n') == mark {
                return self.body.end + line.len();
            }
            self.body.end += line.len();
        }
        text.len()
    }
}

/// Passes over what it does not expect, since bash has more syntax than matters here.
struct Parser<'a> {
    text: &'a str,
    tokens: Peekable<std::vec::IntoIter<Token>>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> Option<&'a str> {
        Some(match self.tokens.peek()? {
            Token::Word(span) => &self.text[span.clone()],
            Token::Operator(operator, _) => operator,
            _ => "",
        })
    }

    fn take(&mut self, wanted: &str) -> bool {
        self.peek() == Some(wanted) && self.tokens.next().is_some()
    }

    fn word(&mut self) -> Option<Span> {
        match self.tokens.next_if(|token| matches!(token, Token::Word(_))) {
            Some(Token::Word(span)) => Some(span),
            _ => None,
        }
    }

    fn skip_line_ends(&mut self) {
        while self.take("\n") {}
    }

    /// Stops in front of one of `ends`.
    fn list(&mut self, ends: &[&str]) -> Vec<Node> {
        let mut nodes = Vec::new();
        let mut is_conditional = false;
        self.depth += 1;
        while let Some(next) = self.peek().filter(|next| !ends.contains(next)) {
            match self.tokens.peek() {
                Some(&Token::Operator(";", at))
                    if self.depth == 1 && (at == 0 || self.text[..at].ends_with('\n')) =>
                {
                    nodes.push(Node::Broken(at, Loss::AfterSyntaxError));
                    break;
                }
                Some(&Token::OpenQuote(at)) => {
                    // The whole command is lost, and not only its last word.
                    let line = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
                    nodes.pop_if(|last| matches!(last, Node::Pipeline(it) if it.end().is_some_and(|end| end > line)));
                    nodes.push(Node::Broken(line, Loss::OpenQuote));
                    self.tokens.next();
                }
                Some(Token::Operator(..)) if next != "(" => {
                    is_conditional =
                        matches!(next, "&&" | "||") || (is_conditional && next == "\n");
                    self.tokens.next();
                }
                _ => {
                    let node = self.node(next);
                    let is_conditional = std::mem::take(&mut is_conditional);
                    nodes.push(if is_conditional {
                        Node::Branches(vec![vec![node]])
                    } else {
                        node
                    });
                }
            }
        }
        self.depth -= 1;
        nodes
    }

    fn list_through(&mut self, end: &str) -> Vec<Node> {
        let nodes = self.list(&[end]);
        self.take(end);
        nodes
    }

    fn node(&mut self, first: &str) -> Node {
        const KEYWORDS: [&str; 11] = [
            "(", "{", "if", "case", "for", "while", "until", "function", "then", "do", "!",
        ];
        if !KEYWORDS.contains(&first) {
            return self.pipeline();
        }
        self.tokens.next();
        match first {
            _ if self.depth > MAX_DEPTH => Node::Group(Vec::new()),
            "(" => Node::Group(self.list_through(")")),
            "{" => Node::Group(self.list_through("}")),
            "if" => self.conditional(),
            "case" => self.cases(),
            "while" | "until" => Node::Branches(vec![self.list_through("done")]),
            "for" => {
                let name = self.word().unwrap_or_default();
                let values = if self.take("in") {
                    std::iter::from_fn(|| self.word()).collect()
                } else {
                    Vec::new()
                };
                Node::For {
                    name,
                    values,
                    body: self.list_through("done"),
                }
            }
            "function" => {
                let name = self.word().unwrap_or_default();
                self.function(name)
            }
            _ => Node::Group(Vec::new()),
        }
    }

    fn conditional(&mut self) -> Node {
        let mut branches = Vec::new();
        while branches.is_empty() || self.take("elif") || self.take("else") {
            branches.push(self.list(&["elif", "else", "fi"]));
        }
        self.take("fi");
        Node::Branches(branches)
    }

    fn cases(&mut self) -> Node {
        let mut branches = Vec::new();
        while self.peek().is_some() && !self.take("esac") {
            if self.take(")") {
                branches.push(self.list(&[";;", "esac"]));
            } else {
                self.tokens.next();
            }
        }
        Node::Branches(branches)
    }

    fn function(&mut self, name: Span) -> Node {
        let _ = self.take("(") && self.take(")");
        self.skip_line_ends();
        let has_body = self.depth <= MAX_DEPTH && self.take("{");
        Node::Function {
            name,
            body: if has_body {
                self.list_through("}")
            } else {
                Vec::new()
            }
            .into(),
        }
    }

    fn pipeline(&mut self) -> Node {
        let mut pipeline = Pipeline::default();
        while pipeline.commands.is_empty() || self.take("|") {
            self.skip_line_ends();
            // A loop that a pipe feeds is read by itself.
            if !pipeline.commands.is_empty() && matches!(self.peek(), Some("while" | "{" | "(")) {
                break;
            }
            let mut command = Command::default();
            let is_part = |token: &Token| {
                matches!(token, Token::Word(_) | Token::Output(_) | Token::Input(_))
            };
            while let Some(token) = self.tokens.next_if(is_part) {
                match token {
                    Token::Word(span) => command.words.push(span),
                    Token::Output(output) => command.output = Some(output),
                    Token::Input(document) => command.input = Some(document),
                    Token::Operator(..) | Token::OpenQuote(_) => {}
                }
            }
            if let ([name], Some("(")) = (command.words.as_slice(), self.peek()) {
                return self.function(name.clone());
            }
            pipeline.commands.push(command);
        }
        pipeline.is_in_background = self.take("&");
        Node::Pipeline(pipeline)
    }
}

impl Pipeline {
    fn end(&self) -> Option<usize> {
        Some(self.commands.last()?.words.last()?.end)
    }
}
