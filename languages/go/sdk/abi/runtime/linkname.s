// Lets this package declare a function with no body.
