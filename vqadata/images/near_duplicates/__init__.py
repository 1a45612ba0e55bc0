"""Find images that show the same photo after cropping, mirroring, rotation, padding or overlays.

`matching.cluster_photos` searches one dataset, and `images.index` matches one against another.
"""
