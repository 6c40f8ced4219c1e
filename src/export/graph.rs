//! An ONNX graph as it is built, and the few of ONNX's messages that it takes.

use std::cell::RefCell;

use prost::Message;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// ONNX's numbers for types of elements.
pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

/// The name of a tensor.
pub type Name = String;

pub enum Setting<'a> {
    Int(i64),
    Ints(&'a [usize]),
}

#[derive(Default)]
pub struct Graph(RefCell<GraphProto>);

impl Graph {
    /// With a free batch axis before `shape`.
    pub fn input(&self, name: &str, shape: &[usize]) -> Name {
        self.0.borrow_mut().input.push(Port::new(name, shape));
        name.into()
    }

    pub fn op(&self, kind: &str, inputs: &[&Name]) -> Name {
        self.op_with(kind, inputs, &[])
    }

    pub fn op_with(&self, kind: &str, inputs: &[&Name], settings: &[(&str, Setting)]) -> Name {
        let attribute = |(name, setting): &(&str, Setting)| match *setting {
            Setting::Int(value) => Attribute { name: (*name).into(), int: Some(value), ints: Vec::new(), kind: 2 },
            Setting::Ints(values) => Attribute { name: (*name).into(), int: None, ints: integers(values), kind: 7 },
        };
        let nodes = &mut self.0.borrow_mut().node;
        let name = format!("{kind}_{}", nodes.len());
        nodes.push(Node {
            input: inputs.iter().copied().cloned().collect(),
            output: name.clone(),
            kind: kind.into(),
            attribute: settings.iter().map(attribute).collect(),
        });
        name
    }

    fn constant(&self, bytes: &[u8], element: i64, shape: &[usize]) -> Name {
        let constants = &mut self.0.borrow_mut().initializer;
        let name = format!("constant_{}", constants.len());
        constants.push(Constant { dims: integers(shape), element, name: name.clone(), bytes: bytes.into() });
        name
    }

    pub fn floats(&self, values: &[f32], shape: &[usize]) -> Name {
        self.constant(bytemuck::cast_slice(values), FLOAT, shape)
    }

    pub fn scalar(&self, value: f32) -> Name {
        self.floats(&[value], &[])
    }

    pub fn indices(&self, values: &[usize]) -> Name {
        self.constant(bytemuck::cast_slice(&integers(values)), INT64, &[values.len()])
    }

    /// To an axis of whatever length is left, and then `shape`.
    pub fn reshape(&self, x: &Name, shape: &[usize]) -> Name {
        let shape = [&[-1], &integers(shape)[..]].concat();
        self.op("Reshape", &[x, &self.constant(bytemuck::cast_slice(&shape), INT64, &[shape.len()])])
    }

    pub fn permute(&self, x: &Name, order: &[usize]) -> Name {
        self.op_with("Transpose", &[x], &[("perm", Setting::Ints(order))])
    }

    pub fn gather(&self, x: &Name, axis: usize, places: &[usize]) -> Name {
        self.op_with("Gather", &[x, &self.indices(places)], &[("axis", Setting::Int(axis as i64))])
    }

    pub fn narrow(&self, x: &Name, axis: usize, start: usize, len: usize) -> Name {
        self.op("Slice", &[x, &self.indices(&[start]), &self.indices(&[start + len]), &self.indices(&[axis])])
    }

    /// Along the last axis.
    pub fn join(&self, parts: &[&Name]) -> Name {
        self.op_with("Concat", parts, &[("axis", Setting::Int(-1))])
    }

    /// The axes stay, with one entry.
    pub fn mean(&self, x: &Name, axes: &[usize]) -> Name {
        self.op_with("ReduceMean", &[x], &[("axes", Setting::Ints(axes))])
    }

    pub fn cast(&self, x: &Name, element: i64) -> Name {
        self.op_with("Cast", &[x], &[("to", Setting::Int(element))])
    }

    /// The file, whose output is the last op's.
    pub fn finish(self, name: &str, output: &str, shape: &[usize], metadata: &[(&str, String)]) -> Vec<u8> {
        let mut graph = GraphProto { name: name.into(), output: vec![Port::new(output, shape)], ..self.0.into_inner() };
        graph.node.last_mut().expect("a graph has an op").output = output.into();
        let model = Model {
            ir_version: IR_VERSION,
            producer: "latentpde".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(graph),
            opset: Some(Opset { version: OPSET }),
            metadata: metadata.iter().map(|(key, value)| Entry { key: (*key).into(), value: value.clone() }).collect(),
        };
        model.encode_to_vec()
    }
}

fn integers(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// Declares messages by their fields' tags in `onnx.proto`. A list that always has one entry is a plain field here.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($attribute:tt)*]),* $(,)? })*) => {
        $(#[derive(Message)] struct $name { $(#[prost($($attribute)*)] $field: $type),* })*
    };
}

messages! {
    Model {
        ir_version: i64 = [int64, tag = 1],
        producer: String = [string, tag = 2],
        version: String = [string, tag = 3],
        graph: Option<GraphProto> = [message, optional, tag = 7],
        opset: Option<Opset> = [message, optional, tag = 8],
        metadata: Vec<Entry> = [message, repeated, tag = 14],
    }
    Opset { version: i64 = [int64, tag = 2] }
    Entry { key: String = [string, tag = 1], value: String = [string, tag = 2] }
    GraphProto {
        node: Vec<Node> = [message, repeated, tag = 1],
        name: String = [string, tag = 2],
        initializer: Vec<Constant> = [message, repeated, tag = 5],
        input: Vec<Port> = [message, repeated, tag = 11],
        output: Vec<Port> = [message, repeated, tag = 12],
    }
    Node {
        input: Vec<String> = [string, repeated, tag = 1],
        output: String = [string, tag = 2],
        kind: String = [string, tag = 4],
        attribute: Vec<Attribute> = [message, repeated, tag = 5],
    }
    Attribute {
        name: String = [string, tag = 1],
        int: Option<i64> = [int64, optional, tag = 3],
        ints: Vec<i64> = [int64, repeated, tag = 8],
        kind: i32 = [int32, tag = 20],
    }
    Constant {
        dims: Vec<i64> = [int64, repeated, tag = 1],
        element: i64 = [int64, tag = 2],
        name: String = [string, tag = 8],
        bytes: Vec<u8> = [bytes = "vec", tag = 9],
    }
    Port { name: String = [string, tag = 1], kind: Option<Kind> = [message, optional, tag = 2] }
    Kind { tensor: Option<TensorKind> = [message, optional, tag = 1] }
    TensorKind { element: i64 = [int64, tag = 1], shape: Option<Shape> = [message, optional, tag = 2] }
    Shape { dims: Vec<Dim> = [message, repeated, tag = 1] }
    Dim { len: Option<i64> = [int64, optional, tag = 1], name: Option<String> = [string, optional, tag = 2] }
}

impl Port {
    fn new(name: &str, shape: &[usize]) -> Self {
        let fixed = shape.iter().map(|&len| Dim { len: Some(len as i64), name: None });
        let dims = [Dim { len: None, name: Some("batch".into()) }].into_iter().chain(fixed).collect();
        let tensor = Some(TensorKind { element: FLOAT, shape: Some(Shape { dims }) });
        Self { name: name.into(), kind: Some(Kind { tensor }) }
    }
}
