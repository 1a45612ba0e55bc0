"""Options-only classifiers that share no code and no model family with the product."""

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import MultinomialNB


def build_shape_features(options):
    text = pl.col("choices")
    patterns = {"characters": ".", "words": r"\w+", "capitals": "[A-Z]", "commas": ",", "periods": r"\."}
    counts = {name: text.str.count_matches(pattern) for name, pattern in patterns.items()}
    sizes, size = options.select("row", **counts).cast(pl.Float64), pl.col(*patterns)
    return sizes.select(size, (size - size.mean().over("row")).name.suffix("_deviation")).to_numpy()


CLASSIFIERS = {
    "logistic regression on character n-grams": (
        lambda options: TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit_transform(
            options["choices"]
        ),
        lambda: LogisticRegression(tol=1e-5),
    ),
    "logistic regression on words": (
        lambda options: TfidfVectorizer(ngram_range=(1, 2)).fit_transform(options["choices"]),
        lambda: LogisticRegression(tol=1e-5),
    ),
    "naive Bayes on words": (
        lambda options: CountVectorizer(ngram_range=(1, 2)).fit_transform(options["choices"]),
        lambda: MultinomialNB(),
    ),
    "random forest on lengths and punctuation": (
        build_shape_features,
        lambda: RandomForestClassifier(30, min_samples_leaf=20, random_state=0),
    ),
}


def measure_gains_over_chance(data):
    """Return each classifier's accuracy minus chance, in points, cross-validated by image and question."""
    rows = data.to_polars().with_row_index("row")
    original = pl.selectors.by_name("image_id", "rotation_of", "question_id", require_all=False)
    options = rows.select("row", "choices", "correct_choice", group=pl.coalesce(original)).explode("choices")
    is_gold = options.select(pl.int_range(pl.len()).over("row") == pl.col("correct_choice")).to_series()
    folds = list(
        GroupKFold(5, shuffle=True, random_state=0).split(options, groups=options["group"].to_numpy())
    )
    gains = {}
    for name, (build_features, create_model) in CLASSIFIERS.items():
        features, scores = build_features(options), np.zeros(len(options))
        for train, test in folds:
            model = create_model().fit(features[train], is_gold.to_numpy()[train])
            scores[test] = model.predict_proba(features[test])[:, 1].round(12)
        is_best = pl.col("score") == pl.col("score").max()
        by_row = options.with_columns(score=scores, is_gold=is_gold).group_by("row")
        gain = by_row.agg(gain=pl.col("is_gold").filter(is_best).mean() - 1 / pl.len())["gain"]
        gains[name] = 100 * gain.mean()
    return gains
