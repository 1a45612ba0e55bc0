"""What each column of a Hub export means, for a visitor who does not know vqadata."""

from vqadata.core.dataset import Dataset
from vqadata.exporters.column_filter import list_private_groups
from vqadata.formats.links import EACH_IMAGE_SUFFIX, GROUP_PREFIX

_DESCRIPTIONS = {
    "image": "The image that the question is about.",
    "images": "All the images that the question is about, in order.",
    "question_id": "Identifies the question. A prediction must have this id.",
    "image_id": "Identifies the image, or the first of several. Null if the question has no image.",
    "image_ids": "Identifies each of the question's images, in order.",
    "file_name": "The image's file name.",
    "question": "The question. Null if the task is to describe the image.",
    "hint": "Context to show with the question.",
    "answers": "Every reference answer. Empty if no answer is published.",
    "answer": "The correct answer, or the most frequent reference. Null if no answer is published.",
    "question_type": "The kind of question, such as its first words.",
    "answer_type": "The kind of answer, such as yes/no, number or other.",
    "split": "The split that the question belongs to.",
    "choices": "The options of a multiple-choice question.",
    "correct_choice": "The index of the correct option, counted from 0.",
    "answer_confidence": "Each annotator's confidence, in the order of the answers.",
    "explanations": "Reference explanations of the answer.",
    "box": "The region that the question describes: x, y, width and height, in pixels.",
    "relevance": "How relevant each option is, from 0 to 1.",
    "is_balanced": "Whether the question counts in the accuracy.",
    "pair_id": "Shared by two questions that have the same text, similar images and different answers.",
    "pair_candidates": "The ids of similar images, nearest first.",
    "rephrasing_of": "The id of the question that this one asks in other words.",
    "model_stages": "The annotation stages that a model did, each with the model's name. Null if none.",
    "model_written": "Whether a model wrote the question.",
    "rotation_of": "The id of the question that this one repeats with its options rotated.",
    "counterfactual_of": "The id of the question that this one repeats with a word or objects masked.",
    "source": "The dataset that the question comes from.",
    "original_question_id": "The question's id in the dataset that it comes from.",
    "original_split": "The question's split in the dataset that it comes from.",
    "coco_split": "The COCO directory that has the image.",
    "copy_of": "Shared by copies of one image. Keep their questions in one split.",
    "near_duplicate_of": "Shared by images that show the same photo. Keep their questions in one split.",
    "made_from": "The id of the image of which this one is a masked version.",
    "template": "The template from which the question was generated.",
    "program": "The steps that compute the answer from the scene.",
    "weight": "A weight for training or scoring that balances the answers.",
    "blind_score": "The score on this question of a model that does not see the image.",
    "is_simple": "Whether a counting question names only an object class.",
    "fold": "The question's cross-validation fold.",
    "width": "The image's width in pixels.",
    "height": "The image's height in pixels.",
    "classes": "The object classes in the image.",
    "ocr_tokens": "The words that OCR read in the image.",
}


def describe_column(data: Dataset, name: str) -> str:
    """Return a description of the column `name`, or an empty string for an unknown custom column."""
    if name in list_private_groups(data):
        return "A pseudonym shared by related questions. Keep them in one split."
    if name.startswith(GROUP_PREFIX):
        return f"Repeats {name.removeprefix(GROUP_PREFIX)}, to mark it as a column that groups questions."
    if name.endswith(EACH_IMAGE_SUFFIX) and name.removesuffix(EACH_IMAGE_SUFFIX) in data.columns:
        return f"The {name.removesuffix(EACH_IMAGE_SUFFIX)} of each of the question's images."
    is_slice = name in data.metadata.slices
    return _DESCRIPTIONS.get(name, "Labels a subset for which scores are reported." if is_slice else "")
