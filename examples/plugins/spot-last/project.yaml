name: spot-last
language: javascript
interfaces: [scheduling]
