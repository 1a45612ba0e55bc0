"""A question-only classifier that shares no code with the product."""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GroupKFold
from sklearn.svm import LinearSVC

#: Rarer answers are never predicted, and would only slow the fit.
ANSWER_COUNT = 100


def predict_hits(train, test):
    counts = train["answer"].value_counts().sort("count", "answer", descending=True)
    train = train.filter(pl.col("answer").is_in(counts["answer"].head(ANSWER_COUNT).implode()))
    vectorizer = TfidfVectorizer(ngram_range=(1, 2))
    model = LinearSVC(C=0.5, tol=0.01, dual=True, random_state=0)
    model.fit(vectorizer.fit_transform(train["question"]), train["answer"].to_numpy())
    return model.predict(vectorizer.transform(test["question"])) == test["answer"].to_numpy()


def measure_svm_accuracies(data, *, yes_no):
    """Return the accuracy on test's yes/no or other rows, fitted on train and within test."""
    rows = data.select("question", "answer", "answer_type", "split", "image_id")
    rows = rows.filter((pl.col("answer_type") == "yes/no") == yes_no)
    train, test = rows.filter(split="train"), rows.filter(split="test")
    folds = GroupKFold(5).split(test, groups=test["image_id"].to_numpy())
    within_test = np.concatenate([predict_hits(test[fitted], test[held_out]) for fitted, held_out in folds])
    return 100 * predict_hits(train, test).mean(), 100 * within_test.mean()
