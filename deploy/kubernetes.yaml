# A cluster for the dask-kubernetes operator. Push the image of deploy/Dockerfile to your registry,
# name it below, and then:
#
#   kubectl create secret generic measureprop-s3 --from-env-file=aws.env    # the AWS_* variables
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl port-forward service/measureprop-scheduler 8786 &
#   measureprop submit s3://BUCKET/graph.zarr --seeds seeds.csv --scheduler tcp://127.0.0.1:8786 \
#       --run-dir s3://BUCKET/run
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: measureprop
spec:
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: measureprop:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "8", --memory-limit, 32GiB, --no-dashboard]
          envFrom:
            - secretRef: {name: measureprop-s3}
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {memory: 32Gi}
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: measureprop:0.1.0
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: measureprop
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Whoever reaches a dask process can run code in it, so only the cluster's pods and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: measureprop
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: measureprop}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: measureprop}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
