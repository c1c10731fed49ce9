apiVersion: 1
providers:
  - name: ncclwatch
    folder: ncclwatch
    type: file
    options:
      # Copy the two files of deploy/grafana/dashboards here.
      path: /var/lib/grafana/dashboards/ncclwatch
