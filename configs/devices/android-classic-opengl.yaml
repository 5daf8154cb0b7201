name: android-classic-opengl
extends: android-classic
description: The same, on phones with no OpenCL too.
litert: {opengl: true}
