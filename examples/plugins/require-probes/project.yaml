name: require-probes
language: go
interfaces: [admission]
