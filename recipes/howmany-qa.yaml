description: Counting questions chosen by HowMany-QA's filter, split by image in its proportions.
parameters:
  source: catalogue:vqa-v2
  images: []
  seed: 0
sources: ${source}
images: ${images}
steps:
  - derive counting:
      rule: howmany-qa
  # The released set has 83,642, 17,714 and 5,000 questions.
  - split iid:
      validation: 0.167
      test: 0.047
      seed: ${seed}
outputs:
  report: report.html
