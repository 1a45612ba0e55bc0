import vqadata as vd


def test_duplicate_options_are_counted_and_letter_case_distinguishes_them():
    options = [["oak", "elm", "oak"], ["oak", "elm", "elm "], ["Aa", "aa", "AA"], ["oak", "elm", "ash"]]
    rows = [
        {"image_id": str(index), "question": "Which?", "choices": choices, "answer": choices[0]}
        for index, choices in enumerate(options)
    ]
    audit = vd.audit(vd.load(rows), only="leakage")
    assert (audit.defects.duplicate_options.rows, audit.defects.duplicate_gold) == (2, 1)
    assert "list an option twice: 2" in " ".join(finding.text for finding in audit.verdict)
    assert audit.over({"duplicate-options": 1})


def test_binary_labels_have_a_chance_of_50_and_keep_the_floor_of_a_constant():
    rows = [{"image_id": str(n), "question": "It is near.", "answer": str(int(n % 4 > 0))} for n in range(40)]
    audit = vd.audit(vd.load(rows), only="baselines")
    assert "a constant answer scores 75.0" in audit.verdict[0].text
    assert "chance is 50.0" in " ".join(finding.text for finding in audit.verdict)
