# Official download addresses, named in a recipe or command as `catalogue:NAME`.
# They are as public loaders give them. A file gets a `#sha256=...` ending only once its checksum
# has been seen, and none has been. `confirmed: false` marks an address that no loader confirms.
vqa-v2:
  description: VQA v2 train and validation, questions and annotations
  base: https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/
  files:
    - v2_Questions_Train_mscoco.zip
    - v2_Questions_Val_mscoco.zip
    - v2_Annotations_Train_mscoco.zip
    - v2_Annotations_Val_mscoco.zip
vqa-v2-val:
  description: VQA v2 validation, questions and annotations
  base: https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/
  files: [v2_Questions_Val_mscoco.zip, v2_Annotations_Val_mscoco.zip]
vqa-v2-pairs:
  description: VQA v2 complementary pairs, to load beside vqa-v2
  base: https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/
  files: [v2_Complementary_Pairs_Train_mscoco.zip, v2_Complementary_Pairs_Val_mscoco.zip]
  confirmed: false
vqa-v1:
  description: VQA v1 train and validation, questions and annotations
  base: https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/
  files:
    - Questions_Train_mscoco.zip
    - Questions_Val_mscoco.zip
    - Annotations_Train_mscoco.zip
    - Annotations_Val_mscoco.zip
vqa-cp-v2:
  description: The released VQA-CP v2 split
  base: https://computing.ece.vt.edu/~aish/vqacp/
  files:
    - vqacp_v2_train_questions.json
    - vqacp_v2_train_annotations.json
    - vqacp_v2_test_questions.json
    - vqacp_v2_test_annotations.json
vqa-cp-v1:
  description: The released VQA-CP v1 split
  base: https://computing.ece.vt.edu/~aish/vqacp/
  files:
    - vqacp_v1_train_questions.json
    - vqacp_v1_train_annotations.json
    - vqacp_v1_test_questions.json
    - vqacp_v1_test_annotations.json
coco-2014-images:
  description: COCO 2014 train and validation pictures, for --images
  base: http://images.cocodataset.org/zips/
  files: [train2014.zip, val2014.zip]
coco-2014:
  description: COCO 2014 instances and captions
  base: http://images.cocodataset.org/annotations/
  files: [annotations_trainval2014.zip]
coco-2017:
  description: COCO 2017 instances and captions
  base: http://images.cocodataset.org/annotations/
  files: [annotations_trainval2017.zip]
a-okvqa:
  description: A-OKVQA, all splits
  base: https://prior-datasets.s3.us-east-2.amazonaws.com/aokvqa/
  files: [aokvqa_v1p0.tar.gz]
clevr:
  description: CLEVR 1.0 questions, scenes and pictures
  base: https://dl.fbaipublicfiles.com/clevr/
  files: [CLEVR_v1.0.zip]
textvqa:
  description: TextVQA 0.5.1, all splits
  base: https://dl.fbaipublicfiles.com/textvqa/data/
  files: [TextVQA_0.5.1_train.json, TextVQA_0.5.1_val.json, TextVQA_0.5.1_test.json]
  confirmed: false
