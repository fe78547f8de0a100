name: one job waits for its batch, for an hour at most
now: "2026-01-01T12:00:00Z"
settings: {batchSize: 2}
input:
  maximum: 3
  room: {cpu: 4, pods: 110}
  pending: [{name: a, requests: {cpu: 1}, created: "2026-01-01T11:30:00Z"}]
expect: {outcome: keep, askAgain: 1800000}
