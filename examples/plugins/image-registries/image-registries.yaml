settings:
  allowed: [registry.example.com, docker.io/library]
