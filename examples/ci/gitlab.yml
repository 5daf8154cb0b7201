# Copy this to .gitlab-ci.yml. Each self-hosted runner has edgeproof installed, and a tag for each
# device that is attached to it. The profiles are in models/.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

.on-each-device:
  tags: [$DEVICE]
  interruptible: true
  timeout: 2h
  parallel:
    matrix:
      - { TARGET: android, DEVICE: pixel-8a }
      - { TARGET: dla, DEVICE: agx-orin }

prove:
  extends: .on-each-device
  cache:
    key: history-$DEVICE
    paths: [history]
    when: always
  script:
    - edgeproof run models --target "$TARGET" --device "$DEVICE" --strict --history history
  after_script:
    - edgeproof history history --out out/history.html
  artifacts:
    when: always
    paths: [out/**/report.*, out/*.html]
    reports:
      junit: out/junit.xml

compare:
  extends: .on-each-device
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - git fetch --depth 1 origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - git worktree add --force --detach base FETCH_HEAD
    - edgeproof run base/models --target "$TARGET" --device "$DEVICE" --out before || true
    - edgeproof run models --target "$TARGET" --device "$DEVICE" --out after || true
    - edgeproof compare before after --strict | tee comparison.md
  artifacts:
    when: always
    paths: [comparison.md]
