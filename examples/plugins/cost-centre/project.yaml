name: cost-centre
language: python
interfaces: [admission]
