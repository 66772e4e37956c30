"""The words that occur in column headers, by concept."""

from enum import Flag, auto


class Concept(Flag):
    """The meaning of a header word. A header has the union of the concepts of its words."""

    NONE = 0
    REVIEW = auto()
    TEXT = auto()
    PROS_OR_CONS = auto()
    TITLE = auto()
    RATING = auto()
    DATE = auto()
    CREATED = auto()
    UPDATED = auto()
    VISITED = auto()
    """The time of the reviewed experience, which approximates the review's."""
    OTHER_EVENT = auto()
    """A purchase, a crawl or another event whose time is not the review's."""
    FOLLOW_UP = auto()
    PRODUCT = auto()
    VENUE = auto()
    """A reviewed entity other than a shop's product, such as an app or a hotel."""
    SKU = auto()
    MODEL = auto()
    VARIANT = auto()
    ID = auto()
    NAME = auto()
    URL = auto()
    PAGE = auto()
    REPLY = auto()
    SHOP = auto()
    STAFF = auto()
    TRANSLATED = auto()
    DERIVED = auto()
    """The output of an analysis, such as tokens or a sentiment score."""
    COUNT = auto()
    FLAG = auto()
    LEVEL = auto()
    CATEGORY = auto()
    ATTRIBUTE = auto()
    """Another property that describes no person, such as a price or a language."""
    MEDIA = auto()
    PERSON = auto()
    PERSONAL_DATA = auto()
    FILLER = auto()
    UNKNOWN = auto()


WORDS_BY_CONCEPT = {
    Concept.REVIEW: """
        review comment feedback feed evaluation eval opinion testimonial critique cmt rev rate pinglun pingjia
        评论 评价 点评 短评 影评 书评 初评 口碑 感想 心得 評論 評價 點評 短評 初評
        ulasan komentar komen yorum yorumlar degerlendirme avis commentaire comentario resena opiniones opiniao
        avaliacao valoracion bewertung rezension kommentar recensione recensioni commento recensie opinia recenzja
        отзыв отзывы отзыва комментарий відгук danhgia binhluan nhanxet รีวิว ความคิดเห็น
        レビュー 口コミ コメント 리뷰 후기 댓글 상품평
        """,
    Concept.TEXT: """
        text txt content body description desc message msg paragraph detail sentence remark snippet tweet neirong
        内容 正文 文本 文字 详情 描述 留言 备注 內容 詳情 備註
        isi teks deskripsi icerik metin texte texto contenu contenido conteudo cuerpo descripcion descricao inhalt testo
        tekst tresc текст noidung ข้อความ 本文 내용
        """,
    Concept.PROS_OR_CONS: """
        pros cons advantage disadvantage positive negative liked disliked 优点 缺点 最满意 最不满意 優點 缺點
        достоинства недостатки плюсы минусы
        """,
    Concept.TITLE: """
        title heading headline header head summary subject 标题 摘要 主题 標題
        judul baslik titre titulo titel titolo tytul заголовок tieude หัวข้อ タイトル 제목
        """,
    Concept.RATING: """
        rating rate rated star score overall grade point bubble satisfaction pingfen xingji qualitystar
        总分 總分 总评分
        评分 得分 打分 分数 分值 星级 星数 星 满意度 评级 推荐指数 評分 分數 星級 星數 星等 滿意度
        bintang nilai skor penilaian peringkat puan yildiz note nota etoile calificacion puntuacion puntaje estrella
        estrela classificacao sterne stelle voto arvosana betyg cijfer
        valutazione ocena оценка рейтинг оцінка sao sosao diem คะแนน ดาว
        評価 평점 별점
        """,
    Concept.DATE: """
        date day time timestamp datetime at ts dt ctime when unix epoch gmt utc shijian riqi 时间 日期 时间戳 時間
        tanggal tgl waktu tarih fecha datum zeit дата время ngay thoigian วันที่ 日付 日時 投稿日 날짜 작성일 등록일
        """,
    Concept.CREATED: """
        creat create created creation publish published publication pub post posted submit submitted submission written
        reviewed commented 发表 发布 创建 提交 發表 發布 發佈 創建 publicacion publicacao
        """,
    Concept.UPDATED: "update updated modified modification edit edited mtime 更新 修改 编辑",
    Concept.VISITED: "experience experienced visit visited stay stayed travel trip flown 入住 出行 体验",
    Concept.OTHER_EVENT: """
        purchase purchased order ordered buy bought pay paid payment trade transaction ship shipped shipping deliver
        delivered delivery received crawl crawled crawling scrape scraped scraping collect collected collection fetch
        fetched extract extracted extraction export exported import imported retrieved download downloaded captured
        ingest ingested ingestion load loaded insert inserted sync synced seen release released launch available expiry
        expire expires expiration moderation moderated current now today
        购买 下单 订单 付款 支付 成交 交易 发货 收货 签收
        采集 爬取 抓取 获取 导出 入库 上市 上架 上映 生产 当前 購買 訂單
        pembelian pesanan compra achat kauf
        """,
    Concept.FOLLOW_UP: """
        followup append appended after additional add again supplement secondcomment secondreview zhuiping zhuijia
        二次评价 二次评论 再次评价 后续评价 后续评论 补充评价 补充评论 追评 追加 追評
        """,
    Concept.PRODUCT: """
        product prod item goods auction listing reference commodity merchandise article asin spu pid isbn clothing
        auc numiid goodid goodname phonename mobilename phonemodel mobilemodel pname shangpin 手机名称
        商品 产品 宝贝 货品 货号 菜品 產品 寶貝 製品
        produk barang urun produit producto produto produkt artikel prodotto товар товара sanpham สินค้า 상품 제품
        """,
    Concept.VENUE: """
        app application book movie film game course hotel restaurant business placeid placename company airline drug
        poi scenic attraction
        应用 图书 书名 电影 影片 游戏 课程 酒店 餐厅 景点 景区 车型
        """,
    Concept.SKU: "sku",
    Concept.MODEL: "model 型号 型號 手机型号",
    Concept.VARIANT: """
        variant variation option color colour size style flavor flavour shade spec specification configuration
        attribute attr property properties prop
        手机型号 规格 型号 颜色 颜色分类 尺码 尺寸 款式 属性 套餐 配置 規格 型號 顏色 尺碼
        varian variasi warna ukuran variante taille couleur talla farbe phanloai 옵션
        """,
    Concept.ID: """
        id no code key handle slug uuid numid numiid goodid placeid asin spu pid isbn 编号 编码 货号 号 編號 артикул
        """,
    Concept.NAME: """
        name pname goodname placename phonename mobilename
        名称 名字 名 书名 手机名称 名稱 nama adi nom nombre nome название 명
        """,
    Concept.URL: "url link href uri permalink 网址 链接 網址 連結 鏈接 tautan",
    Concept.PAGE: "page source 页面 网页 页码 页 来源 頁面",
    Concept.REPLY: """
        reply replies replied response respond responded answer answered explain explanation
        回复 回应 答复 回答 解释 回覆 回應 解釋
        balasan tanggapan yanit cevap reponse respuesta resposta antwort risposta
        ответ phanhoi 返信 답변 답글
        """,
    Concept.SHOP: """
        shop store seller merchant vendor vender official 商家 卖家 店家 店铺 商店 官方 賣家 店鋪 toko penjual
        """,
    Concept.STAFF: "owner developer manager management admin staff agent support host 掌柜 店主 店长 客服 管理员 掌櫃",
    Concept.TRANSLATED: """
        translated translation translate trans en eng english 翻译 译文 英文 翻譯 terjemahan traduction traduccion
        """,
    Concept.DERIVED: """
        clean cleaned processed preprocessed normalized token tokenized lemma lemmatized stemmed segmented sentiment
        polarity subjectivity predicted prediction compound confidence probability vader emotion keyword tag topic
        aspect relevance spam quality 分词 清洗 情感 关键词 标签
        """,
    Concept.COUNT: """
        count cnt num number total sum avg average mean aggregate histogram breakdown distribution percent percentage
        ratio length len word vote upvote downvote helpful unhelpful helpfulness useful useless like dislike thumb up
        down funny cool view numerator denominator quantity qty index position row serial days
        min max best worst zan praise
        数 数量 量 总 总数 平均 均分 率 好评率 好评度 点赞 赞 有用 天数 序号 數 jumlah
        """,
    Concept.FLAG: """
        is has verified recommend recommended recommendation anonymous vine incentivized sponsored featured top flag
        status filter sort 是否 推荐 匿名 状态
        """,
    Concept.LEVEL: "level rank tier vip 等级 级别 等級",
    Concept.CATEGORY: """
        category categories cat class type kind group department division genre brand manufacturer label
        类别 类目 分类 类型 品类 品牌 類別 類型 分類 kategori tipe marca marque
        """,
    Concept.ATTRIBUTE: """
        price discount currency language lang locale country marketplace market platform site channel version
        service logistics year month
        价格 售价 语言 国家 平台 渠道 版本 客户端 服务 物流 價格 harga precio prix preis
        """,
    Concept.MEDIA: "image img photo picture pic video media thumbnail 图片 视频 晒图 图 圖片 gambar foto",
    Concept.PERSON: """
        user author reviewer commenter customer cust buyer member profile consumer client guest shopper poster writer
        person by yonghu 用户 会员 买家 客户 顾客 作者 人 者 用戶 會員 買家 客戶 顧客
        pengguna pembeli kullanici auteur autor usuario cliente автор 작성자
        """,
    Concept.PERSONAL_DATA: """
        email mail phone mobile tel telephone ip address addr street zip zipcode postcode postal location city province
        state region lat latitude lon lng longitude avatar nick nickname uid guid pin openid wechat qq birth birthday
        dob card cvv ssn passport room place
        age gender sex height weight income contact account recipient register registered registration join joined since
        姓名 昵称 网名 电话 手机号 邮箱 地址 属地 地区 省份 城市 头像 微信 旺旺 账号 联系 身份证 性别 年龄 生日
        身高 体重 注册 暱稱 電話 郵箱 帳號
        """,
    Concept.FILLER: """
        of out the on in for de del da do la du five ten to scale value val given original raw full main
        info information data
        list display displayed formatted str string first parent h 的 信息 原始 原文 首次 初次 主 综合 总体 整体 分 制
        """,
}
"""Lower-case words without accents, in the singular. A word of two parts, such as "follow up", is written as one."""
