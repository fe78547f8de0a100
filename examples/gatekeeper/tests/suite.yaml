apiVersion: test.gatekeeper.sh/v1alpha1
kind: Suite
tests:
  - name: labels
    template: ../policies/required-labels.yaml
    constraint: ../policies/required-labels.yaml
    expansion: ../policies/deployments.yaml
    cases:
      - name: a-bare-pod
        object: pod.yaml
        assertions:
          - violations: 2
          - {violations: 1, message: "^web needs the label team$"}
      - name: a-deployment
        object: deployment.yaml
        assertions:
          - {violations: 1, message: "Implied by deployments. web-pod needs the label team"}
      - name: another-kind
        object: service.yaml
        assertions:
          - violations: no
  - name: ports
    template: ../policies/unique-ports.yaml
    constraint: ../policies/unique-ports.yaml
    cases:
      - name: a-port-in-use
        object: service.yaml
        inventory: [inventory.yaml]
        assertions:
          - {violations: yes, message: "cart has the ports .80. too"}
