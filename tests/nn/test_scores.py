import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU

from trainkit.nn.scores import rouge, text_scores

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
ALL = ["exact_match", "wer", "cer", "bleu", "chrf", "rouge"]

# An output, its reference, and sacreBLEU's tokenizer for the language.
LANGUAGES = {
    "Chinese": ("红色的小猫在床上睡觉。", "红色的小狗在床上睡觉。", "zh"),
    "Chinese with Latin": ("我用 Python 写了一个程序", "我用 Python 写了两个程序", "zh"),
    "Japanese": ("赤い猫がソファーで寝ています", "赤い犬がソファーで寝ています", "char"),
    "Thai": ("แมวสีแดงกำลังนอนหลับ", "หมาสีแดงกำลังนอนหลับ", "char"),
    "Khmer": ("ឆ្មាក្រហមកំពុងដេក", "ឆ្កែក្រហមកំពុងដេក", "char"),
    "Russian": ("рыжая кошка спит дома весь день", "рыжая кошка спит дома весь вечер", "13a"),
    "Hindi": ("लाल बिल्ली घर में सो रही है", "काली बिल्ली घर में सो रही है", "13a"),
    "Korean": ("빨간 고양이가 집에서 하루 종일 잔다", "검은 고양이가 집에서 하루 종일 잔다", "13a"),
    "Vietnamese": ("đó là má của tôi đấy", "đó là má của tôi đây", "13a"),
}


def scored(outputs, references, metrics=ALL, **options):
    return text_scores(outputs, [[text] for text in references], metrics, **options)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_near_miss_scores_between_nothing_and_perfection(language):
    output, reference, tokenizer = LANGUAGES[language]
    perfect, near = scored([reference], [reference]), scored([output], [reference])
    for name in ("bleu", "chrf", *ROUGES):
        assert perfect[name] == pytest.approx(100) and 50 < near[name] < 99, name
    assert perfect["wer"] == 0 < near["wer"] < 0.3
    assert near["bleu"] == BLEU(tokenize=tokenizer).corpus_score([output], [[reference]]).score


@pytest.mark.parametrize("alphabet", ["кот спит дома", "बिल्ली बल्ला घर", "猫 狗 马", "má mà mả"])
@given(st.lists(st.integers(0, 2), max_size=9), st.lists(st.integers(0, 2), min_size=2, max_size=9))
def test_words_score_the_same_in_any_script(alphabet, output, reference):
    def written(words, joiner=" "):
        return [joiner.join(words.split()[index] for index in text) for text in (output, reference)]

    ours, theirs = written(alphabet, "" if "猫" in alphabet else " "), written("cat dog cow")
    expected = RougeScorer(ROUGES).score(theirs[1], theirs[0])
    assert scored(ours[:1], ours[1:], ["wer", "rouge"]) == pytest.approx(
        {"wer": jiwer.wer(theirs[1], theirs[0])} | {name: 100 * expected[name].fmeasure for name in ROUGES}
    )


def test_latin_text_scores_as_the_libraries_do():
    outputs = ["Die Katzen schliefen draußen, im Garten.", "We walked to Peking (北京) in running shoes"]
    references = ["Die Kätzchen schliefen draußen im Garten.", "We walk to Beijing (北京) in running shoes"]
    scorer = RougeScorer(ROUGES, use_stemmer=True)
    each = [scorer.score(*pair) for pair in zip(references, outputs, strict=True)]
    assert scored(outputs, references, ["wer", "bleu", "rouge"]) == pytest.approx(
        {"wer": jiwer.wer(references, outputs), "bleu": BLEU().corpus_score(outputs, [references]).score}
        | {name: 50 * sum(scores[name].fmeasure for scores in each) for name in ROUGES}
    )


def test_a_few_examples_in_another_script_count_too():
    english = ["the red cat sleeps on the bed all day"] * 20
    output, reference, _ = LANGUAGES["Chinese"]
    near, far = (scored([*english, text], [*english, reference]) for text in (output, "天气很好"))
    assert all(near[name] > far[name] for name in ("bleu", *ROUGES)) and near["wer"] < far["wer"]


@pytest.mark.parametrize("length", [1, 2, 3])
def test_short_targets_have_short_ngrams(length):
    references = [" ".join(text.split()[:length]) for text in ("red cat sleeps", "old dog eats")]
    perfect = scored(references, references)
    assert (perfect["bleu"], perfect["rouge2"]) == pytest.approx((100, 100))
    outputs = [references[0], "no"]
    expected = BLEU(max_ngram_order=length).corpus_score(outputs, [references]).score
    assert scored(outputs, references)["bleu"] == expected > 0


def test_a_chosen_tokenizer_is_kept():
    output, reference, _ = LANGUAGES["Chinese"]
    assert scored([output], [reference], bleu_tokenizer="none")["bleu"] == 0


@pytest.mark.parametrize("between", [" ", "\n"])
def test_summary_level_rouge_goes_by_sentence(between):
    output, reference = ["Prices rose by 3.5 percent.", 'She said "no."'], ['He said "no."', "Prices fell."]
    expected = RougeScorer(ROUGES, use_stemmer=True).score("\n".join(reference), "\n".join(output))
    scores = rouge([between.join(output)], [[between.join(reference)]])
    assert scores["rougeLsum"] == pytest.approx(100 * expected["rougeLsum"].fmeasure)
    assert scores["rougeLsum"] > scores["rougeL"]
