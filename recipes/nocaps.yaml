description: nocaps-style train, in-domain, near-domain and out-of-domain sets, from images with classes.
parameters:
  source: null        # captions or questions, with COCO instances, Open Images labels or scene graphs
  images: []
  novel: []           # classes to hold out; by default they are drawn at random
  trained_on: []      # or a training set, whose classes are the known ones
  seed: 0
sources: ${source}
images: ${images}
steps:
  - split novel-objects:
      novel: ${novel}
      trained_on: ${trained_on}
      seed: ${seed}
outputs:
  report: report.html
