# An Approval is in its creator's own name, and approves only what its creator could have done.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: watchbill-approvals
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [watchbill.dev]
        apiVersions: ["*"]
        # An Approval's spec cannot change.
        operations: [CREATE]
        resources: [approvals]
  variables:
    - {name: denies, expression: "object.spec.decision == 'Deny'"}
    - {name: kind, expression: object.spec.target.kind}
    - {name: resource, expression: "object.spec.target.kind.lowerAscii() + 's'"}
    - name: group
      expression: >-
        {'Deployment': 'apps', 'StatefulSet': 'apps', 'DaemonSet': 'apps', 'HorizontalPodAutoscaler': 'autoscaling',
        'Service': '', 'ConfigMap': '', 'Node': ''}[variables.kind]
  validations:
    - expression: "!request.userInfo.username.startsWith('system:serviceaccount:watchbill-system:watchbill-')"
      reason: Forbidden
      message: Watchbill's own ServiceAccounts cannot decide on an action
    - expression: object.spec.approver == request.userInfo.username
      reason: Forbidden
      message: spec.approver must be your own user name
      messageExpression: "'spec.approver must be your own user name, ' + request.userInfo.username"
    - expression: "!has(object.spec.groups) || object.spec.groups.all(g, g in request.userInfo.groups)"
      reason: Forbidden
      message: spec.groups must be your own groups
    - expression: >-
        variables.denies || authorizer.group(variables.group).resource(variables.resource)
        .namespace(variables.kind == 'Node' ? '' : request.namespace).name(object.spec.target.name)
        .check('patch').allowed()
      reason: Forbidden
      message: approving needs the right to patch spec.target
      messageExpression: "'approving needs the right to patch ' + variables.resource + '/' + object.spec.target.name"
    # A StatefulSet that is stuck on an unready pod takes no change until that pod is deleted.
    - expression: >-
        variables.denies || variables.kind != 'StatefulSet'
        || authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()
      reason: Forbidden
      message: approving a change to a StatefulSet needs the right to delete pods in this namespace
    - expression: >-
        variables.denies || variables.kind != 'Node'
        || authorizer.group('').resource('pods').subresource('eviction').check('create').allowed()
      reason: Forbidden
      message: approving a change to a Node needs the right to create pods/eviction in all namespaces
