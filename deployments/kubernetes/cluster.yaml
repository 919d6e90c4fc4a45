# A standing cluster that grows with its work, at tcp://qfl-scheduler.qfl:8786.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata: {name: qfl, namespace: qfl}
spec:
  scheduler:
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - <<: &container
            image: qfl-dask:0.2.0
            volumeMounts: [{name: tmp, mountPath: /tmp}]
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              readOnlyRootFilesystem: true
            resources:
              requests: {cpu: "1", memory: 3Gi}
              limits: {memory: 3Gi}
          name: scheduler
          command: [dask, scheduler, --no-dashboard]
          env: # the API by which the operator scales and retires workers
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: "['distributed.http.health', 'distributed.http.scheduler.api']"
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: qfl
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 1
    spec:
      <<: *pod
      containers:
        - <<: *container
          name: worker
          envFrom: [{secretRef: {name: qfl-storage}}]
          command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 3GiB, --no-dashboard]
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata: {name: qfl, namespace: qfl}
spec: {cluster: qfl, minimum: 1, maximum: 100}
