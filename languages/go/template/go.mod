module my-policy

go 1.25

require quarterdeck.dev/sdk v0.0.0

replace quarterdeck.dev/sdk => ./sdk/go
