# For the daskhub Helm chart. README.md lists the values that you must add.
jupyterhub:
  hub:
    config:
      JupyterHub:
        authenticator_class: github # the chart's default lets in anyone, with any password
      GitHubOAuthenticator:
        scope: ["read:org"]
  proxy:
    service:
      type: ClusterIP # reach it through your own ingress, with TLS
  singleuser:
    image: &image
      name: qfl-dask-hub
      tag: "0.2.0"
    memory:
      guarantee: 4G
      limit: 8G
    networkPolicy:
      egress:
        - to:
            - podSelector:
                matchLabels:
                  app.kubernetes.io/name: dask-gateway
                  app.kubernetes.io/component: traefik

dask-gateway:
  gateway:
    auth:
      type: jupyterhub
    backend:
      image: *image
      worker:
        cores:
          request: 1
          limit: 1
        memory:
          request: 2G
          limit: 3G
        threads: 1
    extraConfig:
      limits: |
        c.ClusterConfig.cluster_max_workers = 100
        c.ClusterConfig.idle_timeout = 1800
  traefik:
    service:
      type: ClusterIP
