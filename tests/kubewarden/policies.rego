package policies

violation contains {"msg": sprintf("%v is not %v", [input.review.name, input.parameters.name])} if {
	input.review.name != input.parameters.name
}

main := {"response": {"allowed": false, "status": {"message": message}}} if {
	message := sprintf("%v, %v, %v", [input.request.name, data.name, object.keys(data.kubernetes.configmaps.shop)])
}
