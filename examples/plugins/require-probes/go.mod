module require-probes

go 1.26.0

require (
	k8s.io/api v0.37.2
	quarterdeck.dev/sdk v0.0.0
)

replace quarterdeck.dev/sdk => ./sdk/go
