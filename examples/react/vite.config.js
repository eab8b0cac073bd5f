// antiphon serve --api-key KEY --allow-origin http://localhost:5173
// npm install && ANTIPHON_API_KEY=KEY npm run dev
import { createSecret } from 'antiphon-client'

const url = process.env.ANTIPHON_URL ?? 'http://127.0.0.1:8000'

// The key stays here, and the page gets a secret that soon expires. A real app checks who asks.
function addSecretRoute({ middlewares }) {
  middlewares.use('/api/secret', async (_request, response) => {
    try {
      response.end(await createSecret({ url, apiKey: process.env.ANTIPHON_API_KEY, seconds: 60 }))
    } catch (error) {
      response.writeHead(502, { 'Content-Type': 'text/plain' }).end(error.message)
    }
  })
}

export default {
  define: { ANTIPHON_URL: JSON.stringify(url) },
  plugins: [
    { name: 'secret', configureServer: addSecretRoute, configurePreviewServer: addSecretRoute },
  ],
}
