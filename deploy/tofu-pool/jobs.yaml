# For `quarterdeck eval pool-sizing`. A job with no `requests` takes a whole node.
joinTime: 10m
jobs:
  - {at: 0h, runs: 30m, count: 3}
  - {at: 2h, runs: 30m}
  - {at: 9h, runs: 30m, count: 2}
  - {at: 13h, runs: 30m}
  - {at: 1d 2h, runs: 30m}
  - {at: 1d 5h, runs: 30m, count: 4}
