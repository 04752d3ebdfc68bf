//! Every question that trommel asks a judge, with its threshold.
//!
//! The state has `goal`, `activity` and `items`. In a question, `ITEM` stands for one item's path, such as `items[3]`.
//! Raise a topic's version when its wording or a threshold changes: the ledger records it with each judgment.

use crate::decision::Decision;

pub struct Topic {
    /// The decision or tool that asks.
    pub asker: &'static str,
    pub name: &'static str,
    pub version: u32,
    pub questions: &'static [Question],
    /// How the local judge answers the first question. It abstains from the others.
    pub local: Local,
}

pub struct Question {
    pub text: &'static str,
    pub form: Form,
    /// The probability from which the answer counts as yes.
    pub threshold: f32,
}

/// Every form's answer is read as one probability.
pub enum Form {
    YesNo,
    /// Options and their descriptions. The answer is the probability of the last, since judges lean toward the first.
    Choice(&'static [(&'static str, &'static str)]),
    /// Levels, from the lowest. The answer is the expected level over the highest.
    Score(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub enum Local {
    Abstains,
    /// Shared words alone. They show that an item may matter, and never that it does, so the answer stays below 0.75.
    Words,
    /// Words and one embedding of each item. An item whose similarity to the goal is `midpoint` gets 0.5.
    Meaning {
        midpoint: f32,
    },
    /// The same with an embedding of each token, which finds a question's answer when it is worded differently.
    /// Of many items, only the likeliest get an answer.
    Passages {
        midpoint: f32,
    },
}

/// A judge's answers.
#[derive(Debug, Default)]
pub struct Ratings {
    /// For each item, each question's probability. It is `None` where the judge abstained.
    pub items: Vec<Vec<Option<f32>>>,
    /// Whether the local judge went by shared words alone, which miss what is said in other words.
    pub by_words_alone: bool,
    pub tokens: u64,
    pub cost: f64,
}

impl Ratings {
    pub fn none(topic: &Topic, items: usize) -> Self {
        Self { items: vec![vec![None; topic.questions.len()]; items], ..Self::default() }
    }

    /// Each item's answer to the topic's first question.
    pub fn firsts(&self) -> impl Iterator<Item = Option<f32>> {
        self.items.iter().map(|answers| answers[0])
    }

    /// The items that have such an answer, from the likeliest.
    pub fn ranked(&self) -> Vec<(usize, f32)> {
        let mut ranked: Vec<_> = self.firsts().enumerate().filter_map(|(item, first)| Some((item, first?))).collect();
        ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        ranked
    }
}

/// From this probability, a block that the rules cut comes back if there is a little room.
pub const MAY_MATTER: f32 = 0.5;

/// Blocks of a search, a listing or other output that the rules would cut.
pub static OUTPUT: Topic = Topic {
    asker: Decision::Admission.id(),
    name: "output",
    version: 1,
    questions: &[Question {
        text: "A coding agent works on `goal` and made the call in `activity`. Does `ITEM`, a part of the call's output, \
               hold what the agent was looking for?",
        form: Form::YesNo,
        threshold: 0.8,
    }],
    local: Local::Words,
};

/// Blocks of a test or build log that the rules cannot classify.
pub static LOG: Topic = Topic {
    asker: Decision::TestLog.id(),
    name: "log",
    version: 1,
    questions: &[Question {
        text: "A coding agent works on `goal` and ran the command in `activity`. What is `ITEM`, a part of its log?",
        form: Form::Choice(&[
            ("routine", "progress, set-up or steps that went well"),
            ("other", "something else"),
            ("needed", "the cause or the place of a failure, or a result that the goal asks for"),
        ]),
        threshold: 0.8,
    }],
    local: Local::Abstains,
};

/// Old results that a forgetting batch would take. One that is needed stays, and a low answer makes a batch likelier.
pub static OLD_RESULT: Topic = Topic {
    asker: Decision::Forgetting.id(),
    name: "old_result",
    version: 1,
    questions: &[Question {
        text: "A coding agent works on `goal`, and `activity` has its latest calls. `ITEM` is an earlier call and the \
               start of its output. Will the agent need that output again to finish?",
        form: Form::YesNo,
        threshold: 0.5,
    }],
    local: Local::Abstains,
};

/// The results that a sweep would take. On recorded runs, shared words chose no better than the results' order did.
pub static NEEDED_RESULT: Topic = Topic {
    asker: Decision::Forgetting.id(),
    name: "needed_result",
    version: 1,
    questions: &[Question {
        text: "A person has just asked a coding agent for `goal`. `ITEM` is an earlier call of the agent's and the start \
               of its output. Will the agent need that output for this?",
        form: Form::YesNo,
        threshold: 0.5,
    }],
    local: Local::Abstains,
};

/// From this probability, a skill stays described if there is room after the better ones.
pub const MAY_FIT: f32 = 0.02;

/// The skills of a catalog.
pub static SKILL: Topic = Topic {
    asker: Decision::Disclosure.id(),
    name: "skill",
    version: 1,
    questions: &[Question {
        text: "Could the skill that `ITEM` describes help with any part of `goal`?",
        form: Form::YesNo,
        threshold: 0.5,
    }],
    local: Local::Meaning { midpoint: 0.45 },
};

/// Search results, before any is fetched. The thresholds and batch sizes of research are settings.
pub static SEARCH_RESULT: Topic = Topic {
    asker: "research",
    name: "search_result",
    version: 1,
    questions: &[
        Question {
            text: "Is the search result `ITEM` about the subject of `goal`?",
            form: Form::YesNo,
            threshold: 0.5,
        },
        Question {
            text: "Is the page behind the search result `ITEM` likely to help answer `goal`?",
            form: Form::YesNo,
            threshold: 0.5,
        },
        Question {
            text: "How authoritative on the subject of `goal` is the source of the search result `ITEM`?",
            form: Form::Score(&[
                "spam, or a copy of another site",
                "a personal post or a forum",
                "an established publication or a reviewed answer",
                "official documentation, a standard or the source code",
            ]),
            threshold: 0.0,
        },
    ],
    // A snippet shows little of its page, so only what is plainly about something else falls short.
    local: Local::Meaning { midpoint: 0.1 },
};

/// Blocks of fetched pages, each under its headings.
pub static PAGE_BLOCK: Topic = Topic {
    asker: "research",
    name: "page_block",
    version: 1,
    questions: &[
        Question { text: "Is `ITEM`, a part of a web page, relevant to `goal`?", form: Form::YesNo, threshold: 0.5 },
        Question {
            text: "Does `ITEM` give a fact, a step or code that someone could use to answer `goal`?",
            form: Form::YesNo,
            threshold: 0.5,
        },
    ],
    // By default blocks stay from a similarity of 0.25, which few reach on a question about something else.
    local: Local::Passages { midpoint: 0.3 },
};
