import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn.functional import cross_entropy

from plain_app.task import loaded, mnist

app = ClientApp()


@app.train()
def train(message, context):
    config, client = context.run_config, context.node_config["partition-id"]
    own = slice(config["public"] + client, None, config["clients"])
    images, labels = (tensor[own] for tensor in mnist(train=True))
    model = loaded(config["model"], message.content["arrays"])
    shared = message.content["shared"].to_torch_state_dict() if "shared" in message.content else {}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(config["epochs"]):
        for batch in torch.randperm(len(labels)).split(config["batch-size"]):
            loss = cross_entropy(model(images[batch]), labels[batch])
            if shared:
                loss = loss + cross_entropy(model(shared["images"]), shared["labels"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
