"""Minimal input files in each documented format. `SAMPLE_FILES` maps a reader name to its files."""

import io
import json
import pickle
import tarfile

import numpy as np

from tests.formats.readers.benchmark_files import BENCHMARK_FILES

COCO_NAME = "COCO_train2014_000000000042.jpg"
COCO_IMAGE = {"id": 42, "file_name": COCO_NAME, "width": 640, "height": 480}
INSTANCES = {
    "images": [COCO_IMAGE],
    "annotations": [{"id": 5, "image_id": 42, "category_id": 18, "bbox": [1.5, 2, 30, 40], "iscrowd": 0}],
    "categories": [{"id": 18, "name": "dog"}],
}
QUESTION = {"question_id": 42000, "image_id": 42, "question": "Is it red?"}
HEADER = {"data_type": "mscoco", "data_subtype": "val2014"}
REFERENCES = [
    {"ref_id": 1, "ann_id": 5, "image_id": 42, "category_id": 18, "split": "testA"}
    | {
        "sentences": [
            {"sent_id": 7, "raw": "Left dog", "tokens": ["left", "dog"]},
            {"sent_id": 8, "tokens": ["a", "pup"]},
        ]
    }
]


def make_votes(answer, count=10, **extra_fields):
    return [
        {"answer": answer, "answer_confidence": "yes", "answer_id": n + 1, **extra_fields}
        for n in range(count)
    ]


def make_annotation(**fields):
    return {
        "question_id": 42000,
        "image_id": 42,
        "question_type": "is it",
        "answers": make_votes("yes"),
    } | fields


def encode_array(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, value in members.items():
            content = value if isinstance(value, bytes) else json.dumps(value).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


SAMPLE_FILES = {
    "vqa": {
        "q.json": HEADER | {"questions": [QUESTION]},
        "a.json": HEADER | {"annotations": [make_annotation()]},
    },
    "vqa-cp": {
        "vqacp_v2_test_questions.json": [QUESTION | {"coco_split": "train2014"}],
        "vqacp_v2_test_annotations.json": [make_annotation(coco_split="train2014")],
    },
    "vqa-rephrasings": {
        "q.json": HEADER
        | {"questions": [QUESTION, QUESTION | {"question_id": 420001, "rephrasing_of": 42000}]},
        "a.json": HEADER | {"annotations": [make_annotation(), make_annotation(question_id=420001)]},
    },
    "ok-vqa": {
        "q.json": HEADER | {"questions": [QUESTION]},
        "a.json": HEADER
        | {"annotations": [make_annotation(answers=make_votes("race", raw_answer="racing"))]},
    },
    "tdiuc": {
        "q.json": HEADER | {"questions": [QUESTION]},
        "a.json": {
            "annotations": [
                make_annotation(
                    question_type="absurd", ans_source="generation", answers=make_votes("doesnotapply", 1)
                )
            ]
        },
    },
    "vqa-x": {
        "val_exp_anno.json": {"42000": ["it is a fire engine"]},
    },
    "textvqa": {
        "val.json": {
            "data": [
                {
                    "question_id": 1,
                    "image_id": "00ab",
                    "question": "what brand?",
                    "answers": ["acme"] * 10,
                    "image_classes": ["Tin"],
                    "image_width": 200,
                    "image_height": 100,
                    "set_name": "val",
                }
            ]
        },
        "rosetta.json": {
            "data": [
                {
                    "image_id": "00ab",
                    "ocr_tokens": ["ACME"],
                    "ocr_info": [
                        {
                            "word": "ACME",
                            "bounding_box": {
                                "top_left_x": 0.25,
                                "top_left_y": 0.5,
                                "width": 0.5,
                                "height": 0.25,
                                "yaw": 0,
                            },
                        }
                    ],
                }
            ]
        },
    },
    "st-vqa": {
        "train_task_3.json": {
            "data": [
                {
                    "question": "What brand?",
                    "answers": ["Acme", "acme co"],
                    "dataset": "icdar",
                    "file_name": "img_1.jpg",
                }
            ]
        },
    },
    "tallyqa": {
        "test.json": [
            {
                "image": "VG_100K_2/42.jpg",
                "image_id": 90000042,
                "question": "How many?",
                "question_id": 1,
                "answer": 0,
                "data_source": "amt",
                "issimple": False,
            },
            {
                "image": f"train2014/{COCO_NAME}",
                "image_id": 42,
                "question": "How many?",
                "question_id": 2,
                "answer": 3,
                "data_source": "imported_vqa",
                "issimple": True,
            },
        ],
    },
    "a-okvqa": {
        "val.json": [
            QUESTION
            | {
                "split": "val",
                "choices": ["x", "y"],
                "correct_choice_idx": 1,
                "direct_answers": ["z"] * 10,
                "difficult_direct_answer": False,
                "rationales": ["so"],
            }
        ],
    },
    "vizwiz": {
        "val.json": [
            {
                "image": "VizWiz_val_00000001.jpg",
                "question": "What is it?",
                "answers": make_votes("tea"),
                "answer_type": "other",
                "answerable": 1,
            }
        ],
    },
    "fm-iqa": {
        "FM-CH-QA.json": {
            "train": [{"question_id": 1, "image_id": "42", "Question": "这是什么", "Answer": "狗"}],
            "val": [{"question_id": 2, "image_id": "43", "Question": "几只", "Answer": "两只"}],
        },
    },
    "lxmert": {
        "train.json": [
            {"question_id": 1, "img_id": COCO_NAME[:-4], "sent": "What?", "label": {"a": 0.333, "b": 1}}
        ]
    },
    "gqa": {
        "val_balanced_questions.json": {
            "07": {
                "imageId": "n1",
                "question": "Red?",
                "answer": "no",
                "isBalanced": True,
                "groups": {"global": None, "local": "l"},
                "types": {"structural": "verify", "semantic": "attr", "detailed": "verifyAttr"},
                "entailed": ["08"],
                "semantic": [],
            }
        },
        "val_sceneGraphs.json": {
            "n1": {
                "width": 9,
                "height": 9,
                "objects": {
                    "3": {
                        "name": "cup",
                        "x": 1,
                        "y": 2,
                        "w": 3,
                        "h": 4,
                        "attributes": [],
                        "relations": [{"name": "on", "object": "3"}],
                    }
                },
            }
        },
    },
    "clevr": {
        f"CLEVR_{split}_questions.json": {
            "info": {},
            "questions": [
                {
                    "question_index": 0,
                    "image_index": 0,
                    "image_filename": f"CLEVR_{split}_000000.png",
                    "split": split,
                    "question": "Any?",
                    "answer": answer,
                    "program": [{key: "scene"}, {key: "exist"}],
                }
            ],
        }
        for split, answer, key in [("train", True, "type"), ("val", "no", "function")]
    }
    | {
        "scenes.json": {
            "scenes": [
                {
                    "image_index": 0,
                    "image_filename": "CLEVR_val_000000.png",
                    "split": "val",
                    "objects": [{"shape": "cube", "size": "small", "color": "red", "material": "metal"}],
                    "relationships": {"left": [[]]},
                }
            ]
        }
    },
    "visual-genome": {
        "question_answers.json": [
            {"id": 1, "qas": [{"qa_id": 9, "image_id": 1, "question": "What?", "answer": "A dog."}]}
        ],
        "image_data.json": [
            {"image_id": 1, "url": "u", "width": 9, "height": 9, "coco_id": 42, "flickr_id": None}
        ],
    },
    "visual7w": {
        "telling.json": {
            "images": [
                {
                    "image_id": 1,
                    "split": "val",
                    "filename": "v7w_1.jpg",
                    "qa_pairs": [
                        {
                            "qa_id": n,
                            "question": "Who?",
                            "type": "who",
                            "answer": "Me.",
                            "multiple_choices": ["X.", "Y.", "Z."],
                        }
                        for n in range(20)
                    ],
                }
            ]
        },
        "pointing.json": {
            "images": [
                {
                    "image_id": 1,
                    "split": "test",
                    "qa_pairs": [{"qa_id": 99, "question": "Which?", "answer": 1, "multiple_choices": [2]}],
                }
            ],
            "boxes": [{"box_id": n, "x": n, "y": 0, "width": 5, "height": 6} for n in (1, 2)],
        },
    },
    "fvqa": {
        "all.json": {
            "1": {
                "question_id": "1",
                "question": "What?",
                "answer": "dog",
                "img_file": COCO_NAME,
                "fact_surface": "[[dog]]",
            }
        },
        "test_list_0.txt": COCO_NAME.encode(),
    },
    "coco-qa": {
        "test/questions.txt": b"how many dogs\n",
        "test/answers.txt": b"two\n",
        "test/img_ids.txt": b"42\n",
        "test/types.txt": b"1\n",
    },
    "daquar": {"qa.37.raw.test.txt": b"what is on the desk in the image3 ?\nbook, tape_dispenser\n"},
    "shapes": {
        "val.query": b"(is red red)\n",
        "val.output": b"true\n",
        "val.input.npy": encode_array(np.full((1, 30, 30, 3), (0, 0, 255), np.uint8)),
    },
    "vcr": {
        "val.jsonl": {
            "annot_id": "val-0",
            "img_fn": "m/1.jpg",
            "movie": "m",
            "objects": ["person", "dog"],
            "question": ["Why", "are", [0, 1], "wet", "?"],
            "answer_choices": [["Rain"], [[1], "swam"]],
            "answer_label": 1,
            "rationale_choices": [["A", "lake"], ["No"]],
            "rationale_label": 0,
        },
    },
    "visdial": {
        "visdial_1.0_val.json": {
            "version": "1.0",
            "split": "val2018",
            "data": {
                "questions": ["day", "red"],
                "answers": ["yes", "no", "maybe"],
                "dialogs": [
                    {
                        "image_id": 42,
                        "caption": "a bus",
                        "dialog": [
                            {"question": 1, "answer": 0, "answer_options": [2, 0], "gt_index": 1},
                            {"question": 0, "answer": 1, "answer_options": [1, 2]},
                        ],
                    }
                ],
            },
        },
        "dense.json": [{"image_id": 42, "round_id": 2, "gt_relevance": [1.0, 0.5]}],
    },
    "refcoco": {"refs(unc).p": pickle.dumps(REFERENCES, 0), "instances.json": INSTANCES},
    "coco": {
        "instances_val2014.json": INSTANCES,
        "captions_val2014.json": {
            "images": [COCO_IMAGE],
            "annotations": [{"id": 1, "image_id": 42, "caption": "A dog."}],
        },
    },
    "nocaps": {
        "nocaps_val.json": {
            "images": [{"id": 0, "file_name": "00ab.jpg", "open_images_id": "00ab", "domain": "near-domain"}],
            "annotations": [{"id": 1, "image_id": 0, "caption": "A tin."}],
        },
    },
    "karpathy": {
        "dataset_coco.json": {
            "images": [
                {
                    "filepath": "train2014",
                    "filename": COCO_NAME,
                    "cocoid": 42,
                    "split": "restval",
                    "sentences": [{"raw": "A dog."}, {"raw": "A pup."}],
                }
            ]
        },
    },
    "flickr30k": {"results_20130124.token": b'10.jpg#0\tA "big" dog .\n10.jpg#1\tA pup .\n'},
    "conceptual-captions": {"Validation.tsv": b'"a" dog\thttp://example.com/a.jpg\n'},
    "captions": {"mine.csv": b"image,caption\na.jpg,A dog.\nb.jpg,A cat.\na.jpg,A pup.\n"},
    "open-images": {
        "validation-labels.csv": b"ImageID,Source,LabelName,Confidence\n"
        b"00ab,human,/m/01,1\n00ab,human,/m/02,0\n00cd,human,/m/02,1\n",
        "classes.csv": b'/m/01,Tin\n/m/02,"Cat, wild"\n',
    },
    "r2r": {
        "R2R_val_unseen.json": [
            {"path_id": 3, "scan": "s", "path": ["a", "b"], "heading": 0.1, "instructions": ["Go.", "Walk."]}
        ]
    },
    "reverie": {
        "REVERIE_train.json": [
            {"id": "3_9", "path_id": 3, "objId": 9, "scan": "s", "path": ["a"], "instructions": ["Fetch."]}
        ]
    },
    "eqa": {
        "eqa_v1.json": {
            "questions": {
                house: [
                    {
                        "question": "what color is the sofa?",
                        "answer": "red",
                        "type": "color",
                        "bbox": [{"name": "sofa"}],
                    }
                ]
                for house in ("h1", "h2")
            },
            "splits": {"train": ["h1"], "val": ["h2"], "test": []},
        },
    },
    "llava": {
        "mix.json": [
            {
                "id": 42,
                "image": f"coco/train2014/{COCO_NAME}",
                "conversations": [
                    {"from": "human", "value": "<image>\nWhat?"},
                    {"from": "gpt", "value": "A dog."},
                    {"from": "human", "value": "Age?\nA. young\nB. old"},
                    {"from": "gpt", "value": "B"},
                ],
            },
            {
                "id": "t",
                "conversations": [
                    {"from": "system", "value": "Be brief."},
                    {"from": "human", "value": "Hello?"},
                ],
            },
        ],
    },
    "webdataset": {
        "val-000.tar": encode_tar({"s0.png": b"png", "s0.json": {"question": "Full?", "answer": "no"}})
    },
    "llava-questions": {"q.jsonl": {"question_id": 1, "image": "a.jpg", "text": "What?", "category": "conv"}},
    "vlmevalkit": {"bench.tsv": b"index\tquestion\tA\tB\tanswer\timage_path\n0\tWhich?\tx\ty\tB\ta.jpg\n"},
    "table": {
        "a.csv": b"id,image,question,options,answer\n1,a.jpg,Which?,\"['x', 'y']\",B\n",
        "b.json": {
            "data": [
                {"qid": 2, "images": ["a.jpg", "b.jpg"], "question": "Same?", "answers": ["no"], "patient": 1}
            ]
        },
    },
}
SAMPLE_FILES |= BENCHMARK_FILES


def write_files(files, directory):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
    return directory
