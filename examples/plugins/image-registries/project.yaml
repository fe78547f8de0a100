name: image-registries
language: rust
interfaces: [admission]
