apiVersion: v2
name: holdfast
description: The cluster's side of Holdfast, which keeps edge nodes running while their link is down
type: application
version: 0.2.0
appVersion: 0.2.0
