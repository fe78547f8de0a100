name: pinned-images
language: c
interfaces: [admission]
