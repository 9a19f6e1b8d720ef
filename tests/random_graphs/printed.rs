fn graph_5(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("500.x", [2, 5, 17], Fill::constant(0.0));
    let v1 = v0.ceil();
    let v2 = v1.floor();
    vec![v2]
}
fn graph_31(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("3100.x", [8, 32, 0, 3]);
    let v1 = v0.recip();
    let v2 = v1.erf();
    let v3 = g.randn("3104.x", [8, 32, 3, 33]);
    let v4 = v2.matmul(v3);
    let v5 = g.randn("3109.x", [8, 32, 1, 3]);
    let v6 = v2 + v5;
    vec![v4, v6]
}
fn graph_123(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("12300.x", [32, 0]);
    let v1 = v0.to_dtype(DType::Bool);
    let v2 = v1.to_dtype(DType::I64);
    let v3 = v2.le(-1.0);
    let v4 = g.randn("12302.x", [17, 7, 3]);
    let v5 = g.randn("12302.xx", [1, 7, 3]);
    let v6 = g.sample("12302.xxx", [17, 7, 3], Fill::mask(0.7));
    let v7 = v6.where_cond(v4, v5);
    let v8 = v7.abs();
    let v9 = v8 + 0.5;
    let v10 = v7 / v9;
    let v11 = v10.maximum(v10);
    let v12 = g.sample("12305.x", [17, 7, 3], Fill::mask(0.7));
    let v13 = v3.to_dtype(DType::I64);
    let v14 = 1.0 - v13;
    vec![v11, v12, v14]
}
fn graph_1000011(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100001100.x", [8, 4], Fill::normal(0.0, 0.05));
    let v1 = v0.narrow(1, 1, 1);
    let v2 = v1.logsumexp_keepdim(1);
    let v3 = v2.softmax(1);
    let v4 = v3 / 3.0;
    let v5 = v4 + 0.1;
    let v6 = 0.5 - v5;
    vec![v1, v3, v6]
}
fn graph_1000019(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100001900.x", [1, 3, 3]);
    let v1 = g.randn("100001900.xx", []);
    let v2 = v0.gt(2.0);
    let v3 = v2.where_cond(v0, v1);
    let v4 = v3.var_keepdim(2, 1);
    let v5 = g.sample("100001906.x", [1, 17, 1], Fill::indices(3));
    let v6 = g.sample("100001906.xxx", [1, 17, 1], Fill::uniform(0.1, 2.0));
    let v7 = v4.scatter(v5, v6, 1);
    vec![v7]
}
fn graph_1000023(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100002300.x", [16, 16]);
    let v1 = v0.logsumexp_keepdim(0);
    let v2 = v1.rsqrt();
    let v3 = v2.permute([1, 0]);
    let v4 = v3 / v3;
    let v5 = v4.sum_keepdim(0);
    let v6 = v5.reshape([1]);
    let v7 = g.randn("100002303.x", [1]);
    let v8 = v6.grad(v3, v7);
    let v9 = v8.reshape([1, 16, 1]);
    let v10 = v9.broadcast_as([1, 16, 1]);
    let v11 = v10.silu();
    vec![v1, v11]
}
fn graph_1000028(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100002800.x", [1, 9, 7, 16], Fill::constant(1.0));
    let v1 = g.sample("100002800.xx", [16], Fill::uniform(0.1, 2.0));
    let v2 = g.randn("100002800.xxx", [16]);
    let v3 = v0.layer_norm(v1, v2, 1e-5);
    let v4 = v3 + v3;
    let v5 = v4 + v3;
    let v6 = v3.pad(3, 2, 7, -0.30000001192092896);
    let v7 = v6 - v6;
    let v8 = v5.mean_keepdim(0);
    let v9 = g.randn("100002810.x", [1, 9, 1, 1]);
    let v10 = v8.conv2d(v9, None, Conv::new().stride([2, 2]).padding([0, 0]).dilation([1, 1]).groups(1));
    let v11 = v10.abs();
    let v12 = v11 * 9.0;
    let v13 = v12.minimum(99.0);
    let v14 = v13.to_dtype(DType::I8);
    let v15 = v14.reshape([1, 1, 1, 4, 8]);
    let v16 = g.arange(2);
    let v17 = v16 * 4.0;
    let v18 = v17.to_dtype(DType::I8);
    let v19 = v15.reshape([1, 1, 1, 4, 8, 1]);
    let v20 = v19 >> v18;
    let v21 = v20 & 15.0;
    let v22 = v21.reshape([1, 1, 1, 4, 16]);
    vec![v7, v22]
}
fn graph_1000068(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100006800.x", []);
    let v1 = v0.reshape([1]);
    let v2 = g.sample("100006800.xx", [1], Fill::uniform(0.01, 0.1));
    let v3 = v1 / v2;
    let v4 = v3.round();
    let v5 = v4 + 100.0;
    let v6 = v5.maximum(0.0);
    let v7 = v6.minimum(255.0);
    let v8 = v7.to_dtype(DType::U8);
    let v9 = v8.dequantize(v2, 100.0);
    let v10 = v9.log_softmax(0);
    let v11 = v10.tanh();
    vec![v11]
}
fn graph_1000077(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100007700.x", [4, 70]);
    let v1 = v0.logsumexp_keepdim(0);
    let v2 = v1.exp();
    let v3 = v2.gelu();
    vec![v3]
}
fn graph_1000082(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100008203.x", [1]);
    let v1 = v0.cumsum(0);
    let v2 = v1.relu();
    let v3 = g.sample("100008207.x", [16], Fill::indices(1));
    let v4 = v1.gather(v3, 0);
    let v5 = g.sample("100008207.xxx", [16], Fill::constant(0.0));
    let v6 = v4.grad(v1, v5);
    let v7 = v6.reshape([1, 1]);
    let v8 = v7.tril(-2);
    let v9 = v8.triu(-4);
    let v10 = v9.sin();
    vec![v2, v9, v10]
}
fn graph_1000159(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100015900.x", [4, 3, 8, 2], Fill::constant(0.0));
    let v1 = g.randn("100015900.xx", [3, 1, 2, 1]);
    let v2 = v0.conv2d(v1, None, Conv::new().stride([1, 2]).padding([0, 0]).dilation([1, 1]).groups(3));
    let v3 = v2.exp();
    let v4 = v3.abs();
    let v5 = v4 * 9.0;
    let v6 = v5.minimum(99.0);
    let v7 = v6.to_dtype(DType::U8);
    let v8 = g.sample("100015902.x", [4, 3, 7, 1], Fill::indices(1 << 32).dtype(DType::U8));
    let v9 = v7 & v8;
    let v10 = g.sample("100015903.x", [1, 9], Fill::uniform(0.1, 2.0));
    let v11 = v9.to_dtype(DType::F64);
    let v12 = v11.matmul(v10);
    let v13 = v2.broadcast_as([4, 3, 7, 9]);
    let v14 = Expr::cat(&[v12, v13, v12], 3);
    let v15 = v9.reshape([1, 4, 3, 7, 1]);
    let v16 = v15.to_dtype(DType::F64);
    let v17 = v16.to_dtype(DType::F32);
    vec![v2, v14, v17]
}
fn graph_1000190(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100019001.x", [16, 70]);
    let v1 = v0.permute([1, 0]);
    let v2 = v1.reshape([1, 1, 70, 16]);
    let v3 = g.randn("100019001.xxxx", [1, 1, 32, 16]);
    let v4 = g.sample("100019001.xxxxx", [32], Fill::normal(0.0, 0.05));
    let v5 = v2.attention(v3, v3, Attention::new().scale(0.25).causal().first_position(0).mask(v4));
    let v6 = g.randn("100019001.xxxxxx", [1, 1, 70, 16]);
    let v7 = v5.grad(v0, v6);
    let v8 = v7.pad(0, 1, 8, 0.5);
    vec![v8]
}
fn graph_1000192(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100019200.x", [8, 3], Fill::normal(10.0, 1.0));
    let v1 = v0.gelu_tanh();
    let v2 = v1.sort(0).1;
    let v3 = v2.to_dtype(DType::BF16);
    let v4 = v3.mean_keepdim(1);
    let v5 = v4.rms_norm(None, 1e-5);
    vec![v5]
}
fn graph_1000202(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100020206.x", [3, 4], Fill::constant(0.3));
    let v1 = g.randn("100020206.xx", [3, 4]);
    let v2 = v0 * v1;
    let v3 = v2.reshape([1, 1, 3, 4]);
    let v4 = g.randn("100020211.xxx", [1, 1, 8, 4]);
    let v5 = g.randn("100020211.xxxx", [1, 1, 8, 5]);
    let v6 = v3.attention(v4, v5, Attention::new().scale(0.3).causal().first_position(0).softcap(2.5));
    let v7 = v6.logsumexp_keepdim(0);
    vec![v2, v7]
}
fn graph_1000225(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100022500.x", [32, 70]);
    let v1 = g.randn("100022500.xx", [4, 70]);
    let v2 = v1.permute([1, 0]);
    let v3 = v0.matmul(v2);
    let v4 = g.sample("100022501.x", [5], Fill::indices(4));
    let v5 = v3.index_select(v4, 1);
    let v6 = v5.topk(4, 0).0;
    let v7 = v6.var_keepdim(1, 1);
    let v8 = v7.max_keepdim(0);
    let v9 = v8.ne(-1.0);
    let v10 = v9.where_cond(v8, f64::NEG_INFINITY);
    vec![v6, v10]
}
fn graph_1000229(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100022900.x", [3, 70]);
    let v1 = v0.abs();
    let v2 = v1 + 0.25;
    let v3 = v2.powf(-2.0);
    let v4 = g.sample("100022902.xxx", [3], Fill::indices(70));
    let v5 = v3.cross_entropy(v4);
    let v6 = g.sample("100022902.xxxxx", [4], Fill::indices(3));
    let v7 = g.randn("100022902.xxxxxx", [4]);
    let v8 = v7.abs();
    let v9 = v5.index_add(v6, v8, 0);
    let v10 = v9.sqrt();
    let v11 = g.sample("100022902.xxxxxxx", [3], Fill::normal(0.0, 0.05));
    let v12 = v10.grad(v3, v11);
    let v13 = v12.abs();
    let v14 = v13 + 0.25;
    let v15 = v14.log();
    let v16 = v15.sqr();
    let v17 = v16.reshape([1, 3, 70]);
    let v18 = v17.reshape([1, 1, 3, 70]);
    let v19 = v18.max_pool2d(Pool::new([3, 1]).stride([2, 1]).padding([1, 0]));
    vec![v19]
}
fn graph_1000236(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100023600.x", [32, 9], Fill::uniform(0.1, 2.0));
    let v1 = v0.reshape([288]);
    let v2 = v1.argmax_keepdim(0);
    vec![v2]
}
fn graph_1000262(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100026200.x", [70, 9]);
    let v1 = v0.sum_keepdim(1);
    let v2 = v1.reshape([70]);
    let v3 = v2.ge(v2);
    let v4 = v3.where_cond(v2, v2);
    let v5 = g.sample("100026202.xxx", [70], Fill::uniform(0.1, 2.0));
    let v6 = g.sample("100026202.xxxx", [70], Fill::indices(70));
    let v7 = v5.scatter_add(v6, v4, 0);
    let v8 = g.randn("100026203.x", [70]);
    let v9 = v7 + v8;
    let v10 = v9.var_keepdim(0, 1);
    vec![v7, v10]
}
fn graph_1000293(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100029300.x", [3, 3, 5, 33]);
    let v1 = v0.reshape([1, 3, 3, 5, 33]);
    let v2 = v1.pad(4, 0, 31, 0.0);
    let v3 = v2.fake_quant(Quant::Q5_1);
    let v4 = v3.min_keepdim(4);
    let v5 = v3.cumsum(0);
    let v6 = v5.sigmoid();
    vec![v4, v6]
}
fn graph_1000326(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100032600.x", [33, 9, 5], Fill::constant(1.0));
    let v1 = -v0;
    let v2 = v1.reshape([1, 33, 9, 5]);
    let v3 = v2.avg_pool2d(Pool::new([1, 1]).stride([2, 1]).padding([0, 0]));
    let v4 = v3.reshape([1, 1, 33, 5, 5]);
    vec![v4]
}
fn graph_1000344(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100034403.x", [1, 1]);
    let v1 = g.randn("100034403.xx", [1, 1]);
    let v2 = v0.lt(v1);
    let v3 = v2.where_cond(v0, v1);
    vec![v3]
}
fn graph_1000360(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100036000.x", [70], Fill::normal(0.0, 0.05));
    let v1 = v0.reshape([1, 70]);
    let v2 = v1.pad(1, 0, 186, 0.0);
    let v3 = g.quantized("100036000.xxw", [8, 256], Quant::Q5_K);
    let v4 = v3.permute([1, 0]);
    let v5 = v2.matmul(v4);
    let v6 = v5.eq(v5);
    let v7 = v6.to_dtype(DType::I64);
    let v8 = v6.to_dtype(DType::I64);
    let v9 = v7 - v8;
    let v10 = v9.permute([1, 0]);
    let v11 = v10.reshape([1, 8]);
    let v12 = g.randn("100036005.x", []);
    let v13 = v11.to_dtype(DType::F32);
    let v14 = v13 * v12;
    vec![v14]
}
fn graph_1000366(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100036601.x", []);
    let v1 = v0.reshape([1]);
    let v2 = v1.log_softmax(0);
    let v3 = v2.abs();
    let v4 = v3 * 9.0;
    let v5 = v4.minimum(99.0);
    let v6 = v5.to_dtype(DType::I32);
    let v7 = g.sample("100036602.x", [1], Fill::indices(1 << 32).dtype(DType::I32));
    let v8 = v6 | 1.0;
    let v9 = v7 >> v8;
    vec![v9]
}
fn graph_1000368(g: &Graph) -> Vec<Expr> {
    let v0 = g.sample("100036800.x", [17, 8, 1], Fill::normal(10.0, 1.0));
    let v1 = g.sample("100036800.xx", [1], Fill::constant(1.0));
    let v2 = g.randn("100036800.xxx", [1]);
    let v3 = v0.layer_norm(v1, v2, 1e-5);
    let v4 = v3.cos();
    let v5 = v4.round();
    let v6 = v5.softmax(0);
    vec![v3, v6]
}
fn graph_1000388(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100038800.x", [9, 5]);
    let v1 = g.randn("100038800.xx", [5]);
    let v2 = v0.rms_norm(v1, 1e-5);
    let v3 = v2 + v2;
    let v4 = v3.reshape([1, 9, 5]);
    let v5 = v4.pad(2, 0, 27, 0.0);
    let v6 = v5.fake_quant(Quant::Q5_0);
    let v7 = g.sample("100038803.x", [1, 9, 2], Fill::indices(32));
    let v8 = v6.gather(v7, 2);
    let v9 = v8.abs();
    let v10 = v9 * 9.0;
    let v11 = v10.minimum(99.0);
    let v12 = v11.to_dtype(DType::I8);
    let v13 = g.sample("100038804.x", [1, 9, 2], Fill::indices(1 << 32).dtype(DType::I8));
    let v14 = v13 ^ -1.0;
    let v15 = v12 ^ v14;
    vec![v6, v8, v15]
}
fn graph_1000409(g: &Graph) -> Vec<Expr> {
    let v0 = g.randn("100040900.x", [8, 5, 1, 9]);
    let v1 = g.randn("100040900.xx", [5, 1, 1]);
    let v2 = v0.maximum(v1);
    let v3 = v2.reshape([1, 40, 1, 9]);
    let v4 = g.randn("100040900.xxxxx", [1, 1, 33, 9]);
    let v5 = g.sample("100040900.xxxxxx", [1, 1, 33, 5], Fill::normal(0.0, 0.05));
    let v6 = v3.attention(v4, v5, Attention::new().scale(0.3333333333333333).causal().first_position(0).window(3));
    let v7 = v6.reshape([200]);
    let v8 = v7.reshape([1, 200]);
    let v9 = g.randn("100040900.xxxxxxxxx", [200]);
    let v10 = v8.group_norm(1, v9, None, 1e-5);
    let v11 = g.randn("100040900.xxxxxxxxxx", [1, 200]);
    let v12 = v10.grad(v0, v11);
    let v13 = v12.narrow(3, 1, 6);
    vec![v12, v13]
}
