module quarterdeck.dev/sdk

go 1.25
