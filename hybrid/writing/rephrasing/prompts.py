"""What a causal model reads before it rephrases. The examples are model-written."""

from hybrid.writing.prompting import Task
from hybrid.writing.rephrasing.selection import Selection

SYNONYMS, ANTONYMS = "Synonyms", "Antonyms"

# A text with | round a word, its synonyms, and for some an antonym.
_WORDS = (
    ("The council |postponed| the vote until spring.", "delayed, deferred, put off", "advanced"),
    ("It was a |gloomy| afternoon in March.", "dreary, dismal, bleak", "cheerful"),
    ("We thanked them for their |advice|.", "guidance, suggestions, recommendations", ""),
    ("She is |running| the business alone.", "managing, operating, leading", ""),
    ("The two cases are |hardly| comparable.", "scarcely, barely, not really", ""),
    ("He wrote down the |figures| in a notebook.", "numbers, amounts, totals", ""),
    ("Heavy traffic |hinders| the rescue effort.", "hampers, impedes, slows", "helps"),
    ("The fence was |broken| in two places.", "damaged, smashed, cracked", ""),
)
_PHRASES = (
    ("The council has |put off making a decision| until the spring.", "postponed taking a decision"),
    (
        "|I'm sorry that it took me so long to answer your letter|.",
        "I apologize for taking such a long time to reply to your letter",
    ),
    ("When the lights went out, |Anna was too frightened to move| and called for help.", "Anna was frozen with fear"),
    (
        "The study found that |people who sleep badly are more likely to get sick in winter|.",
        "poor sleepers have a higher risk of falling ill in winter",
    ),
    ("We need to |come up with a better way| of tracking orders.", "find an improved method"),
    (
        "|He did not say a word until they got back to the hotel|, and then he shouted.",
        "He stayed silent until they had returned to the hotel",
    ),
    (
        "Profits fell by 12% last year, |mainly because fuel became more expensive|.",
        "largely as a result of higher fuel prices",
    ),
    ("The garden was |full of| weeds and broken pots.", "crowded with"),
    (
        "|If you can't attend, please tell us as soon as possible so that we can give your seat to someone else|.",
        "Should you be unable to come, kindly notify us right away so we can offer your place to another guest",
    ),
)


def word_prompt(sentence: str, word: str, kind: str = SYNONYMS) -> str:
    return f"{sentence}\n{kind} of {word.lower()}:"


def phrase_prompt(near: Selection) -> str:
    """The spaces in the brackets let each word have its usual tokens."""
    return f"Original: {near.before}[ {near.words} ]{near.after}\nParaphrase: {near.near(3, 0).before}["


def _word_examples() -> list[str]:
    examples = []
    for text, synonyms, antonym in _WORDS:
        sentence, word = text.replace("|", ""), text.split("|")[1]
        examples.append(f"{word_prompt(sentence, word)} {synonyms}\n\n")
        examples += [f"{word_prompt(sentence, word, ANTONYMS)} {antonym}\n\n"] if antonym else []
    return examples


def _phrase_examples() -> list[str]:
    examples = [f"{phrase_prompt(Selection(*text.split('|')))} {answer} ]\n\n" for text, answer in _PHRASES]
    return ["Each sentence is rewritten with the words in brackets paraphrased.\n\n", *examples]


WORD = Task("rephrase.word", _word_examples(), closing=",", ending=r"[,\n]", barred=r"[^\w \-'’]|_")
PHRASE = Task("rephrase.phrase", _phrase_examples(), closing=" ]", ending=r" ?\]", barred=r"[\[\]\n\t]")
