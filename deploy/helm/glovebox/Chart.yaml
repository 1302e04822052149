apiVersion: v2
name: glovebox
description: An MCP server that runs agents' code in sandbox pods
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
