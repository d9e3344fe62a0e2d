# An on-demand head, CPU workers that sample, build and reduce, and spot GPU workers that relax.
# Replace every FILL_IN value, then run `ray up cluster.yaml` in this folder. docs/cluster.md explains each.
cluster_name: raywyck
max_workers: 12
idle_timeout_minutes: 3
auth_mode: token  # `ray up` gives the nodes the token of the machine that it runs on

provider:
  type: aws
  region: FILL_IN_REGION
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  container_name: raywyck
  image: rayproject/ray:2.61.0-py311-cpu
  run_options: [--ulimit nofile=65536:65536]

available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no tasks
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Arn: FILL_IN_HEAD_PROFILE_ARN}
      <<: &every_node
        ImageId: FILL_IN_IMAGE
        # A group that admits SSH from your address alone. Any group that Ray makes admits it from everyone,
        # whatever rules are added to it under `provider`.
        SecurityGroupIds: [FILL_IN_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: m6a.4xlarge
      # Ray gives workers no profile by itself, and so no access to S3.
      IamInstanceProfile: &worker_profile {Arn: FILL_IN_WORKER_PROFILE_ARN}
      <<: *every_node
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 0, GPU: 1}  # or tasks that need only a CPU would start these nodes, and keep them
    docker:
      worker_image: rayproject/ray:2.61.0-py311-cu128
    node_config:
      InstanceType: g6e.xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: *worker_profile
      <<: *every_node

head_node_type: head

file_mounts:
  ~/raywyck/pyproject.toml: ./pyproject.toml
  ~/raywyck/constraints.txt: ./constraints.txt
  ~/raywyck/README.md: ./README.md
  ~/raywyck/raywyck: ./raywyck
rsync_exclude: ["**/__pycache__", "**/*.so"]

setup_commands: []  # Ray would run these twice on each worker
head_setup_commands: &install
  - command -v gcc || (sudo apt-get update && sudo apt-get install -y gcc)
  - rm -rf /tmp/raywyck && cp -r ~/raywyck /tmp/raywyck
  - pip install -c /tmp/raywyck/constraints.txt /tmp/raywyck
worker_setup_commands: *install

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
