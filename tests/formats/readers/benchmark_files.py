"""Minimal files in each benchmark's format, and the columns that they are expected to give."""

MMMU_ROW = {
    "id": "validation_Music_1",
    "question": "Which note is in <image 1>?",
    "options": "['B', 'A', 'C']",
    "explanation": "?",
    "image_1": "a.png",
    "answer": "A",
    "topic_difficulty": "Easy",
    "question_type": "multiple-choice",
    "subfield": "Notation",
}
MME_ROWS = [
    {"question_id": "color/1.jpg", "question": f"Is it {colour}? Please answer yes or no.", "answer": answer}
    | {"category": "color"}
    for colour, answer in (("red", "Yes"), ("blue", "No"))
]
NATURALBENCH_ROW = {
    "Index": 1,
    "Image_0": "a.jpg",
    "Image_1": "b.jpg",
    "Question_0": "Who is ahead?\nOption: A:The hen; B:The fox;",
    "Question_1": "Who is behind?\nOption: A:The hen; B:The fox;",
    "Image_0_Question_0": "A",
    "Image_1_Question_0": "B",
    "Image_0_Question_1": "B",
    "Image_1_Question_1": "A",
    "Question_Type": "multiple_choice",
    "Source": "DOCCI",
}
BLINK_ROW = {
    "idx": "val_Relative_Depth_1",
    "question": "Which point is closer?",
    "sub_task": "Relative Depth",
    "image_1": "a.jpg",
    "image_2": "b.jpg",
    "choices": ["A is closer", "B is closer"],
    "answer": "(B)",
    "explanation": "",
}

BENCHMARK_FILES = {
    "mmmu": {
        "rows.json": [
            MMMU_ROW,
            MMMU_ROW
            | {"id": "dev_Math_1", "options": "[]", "answer": "['1/2', '0.5']", "explanation": "Half."},
        ]
    },
    "mmmu-pro": {
        "vision.jsonl": {"id": "validation_Art_2", "image": "a.png", "options": "[['x', 'y']]"}
        | {"answer": "B", "subject": "Art"}
    },
    "mathvista": {
        "rows.json": {
            pid: {"question": "Which?", "image": f"images/{pid}.jpg", "choices": choices, "answer": answer}
            | {"precision": precision, "question_type": "any", "answer_type": "text", "pid": pid}
            | {"metadata": {"split": "testmini", "task": "reading", "skills": ["counting"], "img_width": 9}}
            for pid, choices, answer, precision in (("1", ["B", "A"], "A", None), ("2", None, "1.2", 1))
        }
    },
    "scienceqa": {
        "problems.json": {
            "7": {"question": "Which?", "choices": ["1", "0"], "answer": 1, "hint": "", "image": "image.png"}
            | {"subject": "physics", "lecture": "", "solution": "So.", "split": "val"}
        }
    },
    "chartqa": {"val_human.json": [{"imgname": "c.png", "query": "Highest?", "label": "14"}]},
    "docvqa": {
        "rows.json": {
            "dataset_name": "docvqa",
            "data": [{"questionId": 1, "question": "What?", "answers": ["jam"], "image": "d/x1.png"}],
        }
    },
    "blink": {"rows.json": [BLINK_ROW | {"answer": "hidden"}], "key.json": {"val_Relative_Depth_1": "(B)"}},
    "mmstar": {
        "rows.json": [
            {"index": 0, "question": "Which?\nOptions: A: a hen, B: a fox, C: nan, D: nan", "image": "a.jpg"}
            | {"answer": "B", "category": "math", "l2_category": "geometry", "meta_info": {"source": "x"}}
        ]
    },
    "naturalbench": {"train.json": [NATURALBENCH_ROW]},
    "pope": {
        "coco_pope_popular.json": [
            {"question_id": 1, "image": "COCO_val2014_000000000042.jpg", "label": "yes"}
            | {"text": "Is there an oven in the image?"}
        ]
    },
    "mme": {
        "color/1.txt": "".join(f"{row['question']}\t{row['answer']}\n" for row in MME_ROWS).encode(),
        "OCR.txt": b"2.jpg\tIs the word 'hen'? Please answer yes or no.\tNo\n",
    },
    "hallusionbench": {
        "rows.json": [
            {"category": "VD", "subcategory": "map", "set_id": "0", "figure_id": figure, "question_id": "0"}
            | {"question": "Is it straight?", "gt_answer": figure, "filename": f"./{figure}.png"}
            for figure in "01"
        ]
    },
    "vsr": {"dev.jsonl": {"image": "000000000042.jpg", "caption": "The hen is on the jug.", "label": 0}},
    "sugarcrepe": {
        "swap_obj.json": {"0": {"filename": "000000000042.jpg", "caption": "a", "negative_caption": "b"}}
    },
    "mmbench": {
        "rows.tsv": b"index\tquestion\thint\tA\tB\tanswer\tl2-category\n"
        b"7\tWhich?\t\tx\ty\tB\tlogic\n1000007\tWhich?\t\ty\tx\tA\tlogic\n"
    },
    "lmms-eval": {
        "samples.jsonl": {"doc_id": 0, "target": "B", "filtered_resps": ["A"], "input": "Which?\nA. x\nB. y"}
    },
    "vqa-hub": {
        "validation.jsonl": {"question_id": 42001, "image_id": 42, "image": "a.jpg", "question": "Red?"}
        | {"answers": [{"answer": "yes"}] * 10, "multiple_choice_answer": "yes"}
    },
    "st-vqa-hub": {
        "test.jsonl": {"question_id": 3, "question": "Brand?", "question_tokens": ["brand"], "image": None}
        | {"dataset": "icdar", "file_name": "img_1.jpg"}
    },
    "vlmevalkit-results": {
        "model.csv": b"index,question,A,B,answer,prediction\n5,Which?,x,y,B,A\n6,Which?,y,x,A,A\n"
    },
    "answer-key": {"answers.json": {"1": "(A)", "2": 7}},
}

# The prefix @ selects the image table.
BENCHMARK_COLUMNS = {
    "mmmu": {
        "answers": [["B"], ["1/2", "0.5"]],
        "correct_choice": [0, None],
        "split": ["validation", "development"],
        "discipline": ["Art & Design", "Science"],
        "explanations": [None, ["Half."]],
    },
    "mmmu-pro": {"question": [None], "answer": ["y"], "split": ["test"]},
    "mathvista": {
        "question_id": ["1", "2"],
        "answer": ["A", "1.2"],
        "correct_choice": [1, None],
        "precision": [None, 1],
        "split": ["testmini"] * 2,
        "task": ["reading"] * 2,
        "@width": [9, 9],
    },
    "scienceqa": {"answer": ["0"], "image_id": ["val/7/image.png"], "explanations": [["So."]]},
    "chartqa": {"answer": ["14"], "category": ["human"], "split": ["validation"], "image_id": ["c.png"]},
    "docvqa": {"question_id": ["1"], "answers": [["jam"]], "split": ["test"]},
    "blink": {
        "answers": [["B is closer"]],
        "correct_choice": [1],
        "sub_task": ["Relative_Depth"],
        "image_ids": [["a.jpg", "b.jpg"]],
        "split": ["validation"],
    },
    "mmstar": {"question": ["Which?"], "choices": [["a hen", "a fox"]], "answer": ["a fox"]},
    "naturalbench": {
        "question_id": ["4", "5", "6", "7"],
        "image_id": ["a.jpg", "b.jpg"] * 2,
        "question": ["Who is ahead?"] * 2 + ["Who is behind?"] * 2,
        "answer": ["The hen", "The fox", "The fox", "The hen"],
        "set_id": ["1"] * 4,
        "split": ["test"] * 4,
    },
    "pope": {"image_id": ["42"], "answer": ["yes"], "category": ["popular"], "split": ["test"]},
    "mme": {
        "image_id": ["OCR/2.jpg", "color/1", "color/1"],
        "answer": ["No", "Yes", "No"],
        "category": ["OCR", "color", "color"],
    },
    "hallusionbench": {
        "question_id": ["VD_map_0_0_0", "VD_map_0_1_0"],
        "question_index": ["0", "0"],
        "answer": ["no", "yes"],
    },
    "vsr": {"question": ["The hen is on the jug."], "answer": ["no"], "@collection": ["coco"]},
    "sugarcrepe": {"answer": ["a"], "image_id": ["42"], "category": ["swap_obj"], "split": ["test"]},
    "mmbench": {"rotation_of": [None, "7"], "answer": ["y", "y"], "split": ["test"] * 2},
    "lmms-eval": {"question_id": ["0"], "question": ["Which?"], "answer": ["y"]},
    "vqa-hub": {"image_id": ["42"], "answers": [["yes"] * 10], "@collection": ["coco"]},
    "st-vqa-hub": {"image_id": ["icdar/img_1.jpg"]},
    "vlmevalkit-results": {"question_id": ["5", "6"], "split": ["test"] * 2},
    "answer-key": {"question": [None, None], "answer": ["(A)", "7"], "split": ["test"] * 2},
}
