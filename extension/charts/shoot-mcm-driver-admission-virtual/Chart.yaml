apiVersion: v2
name: shoot-mcm-driver-admission-virtual
description: The values and permissions of shoot-mcm-driver's admission webhook, for the virtual garden
version: 0.1.0
